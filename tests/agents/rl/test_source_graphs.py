import numpy as np
import pytest

import alenv
from alenv_agents.rl import source_graphs


def test_subgraphs_vary_and_keep_their_labels_aligned():
    classes = np.arange(3000) % 30
    nodes = np.arange(3000)
    edges = {("node", "to", "node"): (nodes, (nodes + 30) % 3000)}
    graph = alenv.build_graph({"node": 3000}, edges, features=nodes[:, None], labels=classes)
    generate, rng = source_graphs.make_subgraph_generator(graph), np.random.default_rng(0)
    subgraphs = [generate(rng) for _ in range(30)]
    assert all(1024 <= each.num_nodes <= 2048 for each in subgraphs)
    assert 0 < sum(each.features is None for each in subgraphs) < 15
    assert len({len(each.classes) for each in subgraphs}) > 5
    # Every edge of the source joins equal classes, so only label noise breaks that.
    homophily = [
        np.equal(*each.labels[np.stack(each.untyped()[0].nonzero())]).mean() for each in subgraphs
    ]
    assert np.median(homophily) == 1 and 0.5 < min(homophily) < 1


def test_missing_files_are_named(tmp_path):
    with pytest.raises(alenv.InputError, match=r"lacks the source graphs .*squirrel\.npz"):
        source_graphs.generate_source_graphs(tmp_path, 10)
