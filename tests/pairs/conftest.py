import numpy as np
import pandas as pd
import pytest

import alenv


def make_records(entity_count, seed):
    """Two noisy copies of a product list. Row i of the left table matches id `r{i}`."""
    rng = np.random.default_rng(seed)
    letters = list("abcdefghijklmnopqrstuvwxyz")
    words = ["".join(rng.choice(letters, 6)) for _ in range(40)]
    # Products of one family differ only in their code and price, so text similarity misleads.
    families = [" ".join(rng.choice(words, 5)) for _ in range(entity_count // 4)]
    prices = rng.lognormal(4, 1, entity_count).round(2)
    codes = [f"x{code}" for code in rng.integers(100, 999, entity_count)]

    def make_names(noise_count):
        return [
            f"{families[index // 4]} {code * (rng.random() < 0.6)} "
            + " ".join(rng.choice(words, noise_count))
            for index, code in enumerate(codes)
        ]

    left = pd.DataFrame({"id": range(entity_count), "name": make_names(1), "price": prices})
    right = pd.DataFrame(
        {
            "id": [f"r{index}" for index in range(entity_count)],
            "Title": make_names(2),
            "PRICE": (prices * rng.lognormal(0, 0.02, entity_count)).round(2),
        }
    )
    right = right.sample(frac=0.8, random_state=seed)
    matches = pd.DataFrame({"a": right["id"].str[1:].astype(int), "b": right["id"]})
    return left, right, matches


@pytest.fixture(scope="session")
def record_factory():
    return make_records


@pytest.fixture(scope="session")
def records():
    return make_records(120, seed=0)


@pytest.fixture(scope="session")
def match_graph(records):
    left, right, matches = records
    return alenv.build_match_graph(left, right, matches=matches)


@pytest.fixture(scope="session")
def run_labelling():
    def run_labelling(graph, budget, **settings):
        learner = alenv.ActiveLearner(graph, **settings)
        while len(learner.labels) < budget:
            nodes = learner.query(10)
            learner.teach(nodes, np.array(graph.classes)[graph.labels[graph.rows(nodes)]])
        return learner

    return run_labelling
