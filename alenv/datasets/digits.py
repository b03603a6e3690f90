"""A nearest-neighbour graph of scikit-learn's handwritten digits (Alpaydin and Kaynak 1998)."""

from sklearn import datasets
from sklearn.neighbors import kneighbors_graph

from alenv.graph import Graph, build_graph
from alenv.utils.errors import InputError, validate_integer


def load_digits(neighbours: int = 5) -> Graph:
    """Link each image to its `neighbours` nearest ones by Euclidean distance."""
    pixels, labels = datasets.load_digits(return_X_y=True)
    validate_integer("neighbours", neighbours, 1)
    if neighbours >= len(labels):
        raise InputError(f"neighbours must be below the {len(labels)} images, not {neighbours}.")
    edges = {("image", "resembles", "image"): kneighbors_graph(pixels, neighbours).nonzero()}
    return build_graph({"image": len(labels)}, edges, features=pixels, labels=labels, name="digits")
