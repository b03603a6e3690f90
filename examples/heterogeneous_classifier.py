"""A heterogeneous PyG module as the classifier: GraphSAGE with weights for each relation."""

import torch
from torch_geometric.nn import GraphSAGE, to_hetero
from torch_geometric.typing import Metadata

import alenv
from alenv.classifiers.module import PyGModule


def create_module(in_channels: int, out_channels: int, metadata: Metadata) -> torch.nn.Module:
    # With `metadata` in the signature, the module gets x_dict and edge_index_dict.
    return to_hetero(GraphSAGE(in_channels, 32, 2, out_channels), metadata)


if __name__ == "__main__":
    graph = alenv.load_graph("synthetic", nodes=300, classes=3, signal=3)
    learner = alenv.ActiveLearner(graph, "entropy", PyGModule(create_module, epochs=30), range(3))
    for _ in range(3):
        nodes = learner.query(15)
        learner.teach(nodes, graph.labels[nodes])
    accuracy = (learner.predict() == graph.labels)[~learner.view.known_mask].mean()
    print(f"Accuracy on the unlabelled nodes: {accuracy:.0%}")
