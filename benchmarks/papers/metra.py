"""Figures 2 and 3 of the MetRA paper, for the published method and for alenv's variant.

The graphs, sources and classifier are those of the suite `metra-paper`. Both figures use the same
trainings and the same episodes with adaptation.
"""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import pandas as pd

from alenv.experiments import plot_curves
from alenv.experiments.suites import read_suite
from alenv_agents.metra import PaperMetRA
from benchmarks.formatting import format_paired_table
from benchmarks.papers.plots import plot_differences
from benchmarks.papers.study import Study, TrainingRun, concatenate_results

SUITE = read_suite("metra-paper").settings
VARIANTS = ("metra-paper", "metra")
BASELINES = ("random", "centrality", "entropy", "coreset", "mab")
WITHOUT_MQL = "{}(adapt=False)"
ABLATION_LABELS = 40
TRAINING_EPISODES = PaperMetRA.default_episodes
"""Every variant gets the paper's number, so that the variants differ in their method alone."""


def compare_with_baselines(study: Study, plot_path: Path) -> list[str]:
    results = _evaluate(study, "{}", study.select(BASELINES))
    plot_curves(results, plot_path, metrics=["micro_f1"])
    return [
        format_paired_table(
            f"{labels} labels", results[results["labels"] == labels], study.metra_variants[0]
        )
        for labels in (25, results["labels"].max())
    ]


def ablate_adaptation(study: Study, plot_path: Path) -> list[str]:
    results = concatenate_results([_evaluate(study, template) for template in ("{}", WITHOUT_MQL)])
    results = results[results["labels"] == ABLATION_LABELS]
    # Each variant is compared with itself, so it takes the classifier's role as the group.
    variants = results["agent"].str.removesuffix(WITHOUT_MQL.format(""))
    results = results.assign(
        classifier=variants,
        agent=(variants == results["agent"]).map({True: "with MQL", False: "without"}),
    )
    plot_differences(results, "without", "macro_f1", plot_path)
    return [
        format_paired_table(
            f"`{name}`, Macro-F1 at {ABLATION_LABELS} labels", rows, "without", metric="macro_f1"
        )
        for name, rows in results.groupby("classifier", sort=False)
    ]


def train_variants(study: Study) -> dict[TrainingRun, Path]:
    """Train each variant on each source with each seed, and return the checkpoints."""
    sources = dict.fromkeys(source for _, (source,) in _list_assignments(study))
    combinations = product(sources, study.metra_variants, range(study.training_count))
    return study.train(
        [
            TrainingRun(variant, source, SUITE["classifier"], seed, TRAINING_EPISODES)
            for source, variant, seed in combinations
        ]
    )


def _list_assignments(study: Study) -> list[tuple[str, Sequence[str]]]:
    """List each target with its sources."""
    return study.select(SUITE["sources_by_target"].items())


def _evaluate(study: Study, template: str, baselines: Sequence[str] = ()) -> pd.DataFrame:
    """Evaluate each training of each variant, as the checkpoint spec `template`, on each target."""
    classifier, checkpoints = SUITE["classifier"], train_variants(study)
    # Figure 3 needs no later point, and neither variant reads the budget.
    budget = ABLATION_LABELS if template == WITHOUT_MQL or study.is_quick else None
    parts = []
    for target, sources in _list_assignments(study):
        for run in (run for run in checkpoints if run.source in sources):
            name = template.format(run.agent)
            agents = {name: template.format(checkpoints[run])}
            directory = f"{target}/{name}-{run.seed}"
            rows = study.evaluate(directory, agents, target, classifier=classifier, budget=budget)
            parts.append(rows.assign(train_seed=run.seed))
        if baselines:
            directory = f"{target}/baselines"
            parts.append(
                study.evaluate(directory, baselines, target, classifier=classifier, budget=budget)
            )
    return concatenate_results(parts)
