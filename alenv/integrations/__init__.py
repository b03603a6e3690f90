"""Adapters for other RL libraries, one submodule each. Importing this package loads none."""

NODE_KEYS = ("nodes", "probabilities", "embeddings")
"""The observation keys that hold one row of features for each node."""
NEIGHBOUR_KEYS = ("neighbours", "metapath_neighbours")
"""The observation keys that hold node indices."""
