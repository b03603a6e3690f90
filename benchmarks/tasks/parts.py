"""One table for each task."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

import alenv
from alenv_agents.heuristics.cost_aware import CostAwareAgent
from benchmarks.tasks.study import Study, Table, format_interval, format_means, get_final_scores

HOMOPHILOUS = ("dblp", "aminer", "citeseer", "computers")
SEARCH_SOURCES = (*HOMOPHILOUS, "squirrel", "tolokers", "actor", "minesweeper")
ANOMALIES = ("weibo", "facebook_anomaly", "reddit_bans")
SEARCH_TARGETS = (*ANOMALIES, "cora", "photo", "cora_70", "arxiv_titles", "cora_authors")
MIN_POSITIVES = 150
ASSISTED = {"cora": None, "pubmed": None, "photo": 0.75, "acm": 0.9}
"""The accuracy of a simulated annotator, where no model's answers are recorded."""
ONE_POSITIVE = {"initial_labels": 1, "batch_size": 5}


def select_target_class(graph: alenv.Graph) -> tuple[np.ndarray, str]:
    """Return the mask and the task of the smallest class with enough nodes."""
    assert graph.labels is not None
    sizes = np.bincount(graph.labels[graph.labels >= 0])
    code = np.lexsort((sizes, (sizes < MIN_POSITIVES) & (len(sizes) > 2)))[0]
    return graph.labels == code, f"search(positive={graph.classes[code]!r})"


def measure_search(study: Study) -> Table:
    """Finds in 200 questions, after one known positive."""
    scout = study.train_agent("scout", SEARCH_SOURCES, task="search", budget=101, **ONE_POSITIVE)
    agents = {name: name for name in ("variance", "greedy", "explore")} | {"scout": str(scout)}
    found = {}
    for name in study.select(SEARCH_TARGETS):
        arguments = {
            "task": select_target_class(graph := study.load_graph(name))[1],
            "budget": 201,
            **ONE_POSITIVE,
        }
        found[name] = (
            get_final_scores(
                study.evaluate_agents(f"search-{name}", agents, graph, **arguments), "found"
            )
            - 1
        )
    found["mean"] = pd.concat(found).groupby("seed").mean()
    rule = found["mean"][["greedy", "explore"]].mean().idxmax()
    return {
        name: format_means(by_agent)
        | {f"scout - {rule}": format_interval(by_agent["scout"] - by_agent[rule])}
        for name, by_agent in found.items()
    }


def measure_cold_start(study: Study) -> Table:
    """Finds in 200 questions, with no label to start from."""
    table = {}
    for name in study.select(SEARCH_TARGETS):
        arguments = {
            "task": select_target_class(graph := study.load_graph(name))[1],
            "budget": 200,
            "batch_size": 5,
        }
        curves = study.evaluate_agents(
            f"none-{name}", "default", graph, initial_labels=0, **arguments
        )
        table[name] = format_means(get_final_scores(curves, "found"))
    return table


def measure_skewed_labels(study: Study) -> Table:
    """From 50 positives, or half of all, and 50 others: predicted over true positives."""
    table = {}
    for name in study.select(SEARCH_TARGETS):
        graph, ratios = study.load_graph(name), []
        positive = select_target_class(graph)[0]
        for seed in range(study.seed_count):
            order = np.random.default_rng(seed).permutation(graph.num_nodes)
            positives = order[positive[order]][: min(50, positive.sum() // 2)]
            rows = np.append(positives, order[~positive[order]][:50])
            rest, counts = np.setdiff1d(order, rows), []
            for task in "classify", "search(positive=1)":
                learner = alenv.ActiveLearner(graph, task=task)
                learner.teach(graph.ids[rows], positive[rows].astype(int))
                counts.append(learner.predict()[rest].sum())
            ratios.append(np.append(counts, learner.predict_proba()[rest, 1].sum()))
            ratios[-1] /= positive[rest].sum()
        columns = "classify", "search", "search, summed probabilities"
        table[name] = format_means(pd.DataFrame(ratios, columns=columns))
    return table


class CheapOnly(CostAwareAgent):
    def select(self, view: alenv.View, n: int) -> np.ndarray:
        return super().select(view.with_mask(view.mask & (view.asked == 0)), n)


def measure_assisted(study: Study) -> Table:
    """Micro-F1 for a budget of five expert labels a class."""
    broker = study.train_agent("broker", HOMOPHILOUS, initial_labels=0, batch_size=5, budget=20)
    scores = {}
    for name in study.select(ASSISTED):
        graph, accuracy = study.load_graph(name), 0.8 if study.quick else ASSISTED[name]
        file = Path(os.environ.get("ALENV_DATA", ""), f"wild/model_labels/{name}.csv.gz")
        oracle = f"assisted({f'{accuracy=}' if accuracy else f'answers={str(file)!r}'})"
        schedule = {"protocol": "per-class", "budget": 5 * len(graph.classes)}
        agents = {"default": "default", "broker": str(broker)}
        curves = [
            study.evaluate_agents(f"expert-{name}", {"expert only": "variance"}, graph, **schedule),
            # Rounds of one a class would take a hundred fits.
            study.evaluate_agents(
                f"model-{name}",
                {"model only": CheapOnly},
                graph,
                oracle=oracle,
                batch_size=5 * len(graph.classes),
                **schedule,
            ),
            study.evaluate_agents(f"assisted-{name}", agents, graph, oracle=oracle, **schedule),
        ]
        scores[name] = 100 * get_final_scores(pd.concat(curves), "micro_f1")
    scores["mean"] = pd.concat(scores).groupby("seed").mean()
    return {
        name: format_means(by_agent)
        | {"broker - default": format_interval(by_agent["broker"] - by_agent["default"])}
        for name, by_agent in scores.items()
    }


def measure_regression(study: Study) -> Table:
    """R² from 500 labels."""
    return _compare_with_random(study, "regression", ("counties", "squirrel_traffic"), "doctor")


def measure_multi_label(study: Study) -> Table:
    """Micro average precision from 500 labels."""
    return _compare_with_random(study, "multi-label", ("blogcatalog", "humloc"))


def _compare_with_random(
    study: Study, task: str, names: tuple[str, ...], *other_agents: str
) -> Table:
    table, score = {}, alenv.make_task(task).main_score
    for name in study.select(names):
        schedule = {"initial_labels": 25, "batch_size": 25, "budget": 500}
        agents, graph = ["random", "default", *other_agents], study.load_graph(name, task)
        curves = study.evaluate_agents(f"{task}-{name}", agents, graph, task=task, **schedule)
        areas = 100 * curves.groupby(["seed", "agent"])[score].mean().unstack()
        table[name] = format_means(100 * get_final_scores(curves, score))
        table[name]["default - random, along the curve"] = format_interval(
            areas["default"] - areas["random"]
        )
        if "coverage" in curves:
            coverage = 100 * curves.groupby(["agent", "labels"])["coverage"].mean()
            for agent in agents[:2]:
                table[name][f"coverage, {agent}"] = (
                    f"{coverage[agent].min():.0f} to {coverage[agent].max():.0f}"
                )
    return table
