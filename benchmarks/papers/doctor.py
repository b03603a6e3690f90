"""The comparison, Figures 7 and 8 and Table 9 of the DOCTOR paper, and IGP on PubMed."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from alenv.experiments import plot_curves
from benchmarks.formatting import format_markdown, format_paired_table
from benchmarks.papers.plots import plot_differences, plot_sensitivity, plot_time
from benchmarks.papers.study import Study, concatenate_results, select_final_rows

GRAPHS = ("cora", "citeseer", "pubmed")
PAPER_BASIS = "doctor(basis='paper')"
AGENTS = ("doctor", "random", "age", "alg", "rim", "graphpart", "geem", "igp", PAPER_BASIS)
BACKBONE_AGENTS = ("doctor", "random", "rim")
"""The networks are slow to refit, so one rival stands for the paper's: the strongest of those that
buy exact labels, in a run with all of them."""
BACKBONES = ("sgc", "gcn", "appnp", "sage")
SWEEPS: dict[str, dict[float, str]] = {
    "m": {10: "doctor(m=10)", 50: "doctor", 100: "doctor(m=100)"},
    "lam": {1e-4: "doctor(lam=0.0001)", 5e-3: "doctor", 1e-1: "doctor(lam=0.1)"},
}
"""For each setting, the agent that has each value."""


def _evaluate(study: Study, graph: str, agents: Sequence[str] = AGENTS) -> pd.DataFrame:
    """All calls for a graph share a directory, so an episode is run once."""
    return study.evaluate(f"doctor-{graph}", agents, graph, classifier="sgc", protocol="doctor")


def compare_with_baselines(study: Study, plot_path: Path) -> list[str]:
    results = concatenate_results([_evaluate(study, graph) for graph in study.select(GRAPHS)])
    plot_curves(results[results["agent"] != PAPER_BASIS], plot_path, metrics=["micro_f1_gain"])
    return [format_paired_table("20 labels a class", select_final_rows(results), "doctor")]


def compare_time(study: Study, plot_path: Path) -> list[str]:
    results = select_final_rows(_evaluate(study, "pubmed"))
    # The median leaves out the one episode that fills the graph's cache.
    points = results.groupby("agent", sort=False).agg({"seconds": "median", "micro_f1": "mean"})
    points["time"] = points["seconds"] / points.loc["doctor", "seconds"]
    points = points.drop(PAPER_BASIS)
    plot_time(points, plot_path)
    return [format_markdown("pubmed", points[["time"]].map("{:.2f}".format))]


def compare_backbones(study: Study, plot_path: Path) -> list[str]:
    results = select_final_rows(
        study.evaluate(
            "backbones",
            BACKBONE_AGENTS,
            "cora",
            classifier=study.select(BACKBONES),
            protocol="doctor",
            inductive=True,
        )
    )
    plot_differences(results, "random", "micro_f1", plot_path)
    doctor_rows = results[results["agent"] == "doctor"]
    doctor_rows = doctor_rows.assign(agent=doctor_rows["classifier"], classifier="any")
    return [
        format_paired_table("inductive", results, "doctor", column_key="classifier"),
        format_paired_table("selected by doctor", doctor_rows, "sgc"),
    ]


def measure_sensitivity(study: Study, plot_path: Path) -> list[str]:
    agents = dict.fromkeys(agent for sweep in SWEEPS.values() for agent in sweep.values())
    graphs = study.select(("cora", "pubmed"))
    results = select_final_rows(
        concatenate_results([_evaluate(study, graph, ["random", *agents]) for graph in graphs])
    )
    plot_sensitivity(results, SWEEPS, plot_path)
    return [format_paired_table("20 labels a class", results, "doctor")]


def evaluate_igp(study: Study, plot_path: Path) -> list[str]:
    classifiers = study.select(("sgc", "gcn", "bayes"))
    results = select_final_rows(
        study.evaluate(
            "igp", ["igp", "random"], "pubmed", classifier=classifiers, protocol="doctor"
        )
    )
    plot_differences(results, "random", "micro_f1", plot_path)
    return [format_paired_table("pubmed", results, "igp", column_key="classifier")]
