"""Graphs that already have numbered nodes: npz files, PyG objects and networkx graphs."""
