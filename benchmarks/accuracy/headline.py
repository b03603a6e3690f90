"""The README's plot and table: the default, DOCTOR and random, all under `bayes`."""

import pandas as pd

from alenv.experiments import plot_curves
from benchmarks.accuracy.study import Study
from benchmarks.formatting import format_paired_table


def plot_headline(study: Study) -> str:
    cases = [case for case in study.cases if case.protocol == "metra" or case.published]
    cases = [case for case in cases if case.protocol != "per-class"] or list(study.cases)
    parts = []
    for case in cases:
        agents = ["default", "doctor", "random"]
        parts.append(study.run("headline", agents, case, seeds=min(study.seeds, 50)))
    results = pd.concat(parts)
    results.attrs = {}
    figure = plot_curves(results, metrics=["micro_f1"])
    for axes, case, part in zip(figure.axes, cases, parts, strict=True):
        later = part[part["labels"] > part["labels"].min()]
        means = 100 * later.groupby(["agent", "labels"])["micro_f1"].mean()
        highest = max(means.max(), case.published or 0)
        axes.set(title=case.title, ylim=(means.min() - 1, highest + 1.5))
        if case.published:
            name = f"{case.method}, as published"
            star = axes.plot(case.labels, case.published, "k*", markersize=10, label=name)
            axes.legend(handles=star, loc="lower right")
    figure.savefig(study.out / "headline.png")
    scored = [part[part["labels"] == case.labels] for case, part in zip(cases, parts, strict=True)]
    return format_paired_table("Agent", pd.concat(scored), "default")
