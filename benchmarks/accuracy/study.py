"""The graphs and protocols of the study, and its runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import alenv
from benchmarks.accuracy.graphs import load_real_graph

TINY_GRAPH = "synthetic(nodes=300, classes=3, features=8)"


class Case(NamedTuple):
    title: str
    graph: str
    protocol: str
    labels: int
    """The label count at which it is scored."""
    published: float | None = None
    method: str = ""


CASES = (
    Case("ACM", "acm", "metra", 40),
    Case("DBLP", "dblp", "metra", 25),
    Case("AMiner", "aminer", "metra", 40),
    Case("Cora", "cora", "per-class", 35, 73.4, "GPA"),
    Case("Citeseer", "citeseer", "per-class", 30, 65.8, "GPA"),
    Case("PubMed", "pubmed", "per-class", 15, 77.4, "GPA"),
    Case("Amazon Photo", "photo", "per-class", 40),
    Case("Cora, public split", "cora", "planetoid", 140, 84.2, "Grain"),
    Case("Citeseer, public split", "citeseer", "planetoid", 120, 74.2, "Grain"),
    Case("PubMed, public split", "pubmed", "planetoid", 60, 81.8, "Grain"),
    Case("Actor", "actor", "per-class", 100),
)
QUICK_CASES = (Case("Synthetic", TINY_GRAPH, "per-class", 6),)


@dataclass
class Study:
    cases: tuple[Case, ...]
    seeds: int
    graphs: tuple[str, ...]
    """The graphs of `curves`."""
    curve_seeds: int
    out: Path
    workers: int | None

    def run(self, part: str, agents: Any, case: Case, **arguments: Any) -> pd.DataFrame:
        """Return results whose `graph` is the case's title."""
        return alenv.evaluate(
            agents,
            {case.title: load_real_graph(case.graph)},
            protocol=case.protocol,
            out=self.out / part / f"{self.cases.index(case)}",
            workers=self.workers,
            **{"seeds": self.seeds, **arguments},
        )

    def run_to_budget(self, part: str, agents: Any, case: Case, **arguments: Any) -> pd.DataFrame:
        """Return only the rows at which the case is scored."""
        results = self.run(part, agents, case, budget=case.labels, **arguments)
        return results[results["labels"] == case.labels]
