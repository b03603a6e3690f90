"""The study's tables. Each cell is a mean over seeds, in percent, with its 95% interval."""

import pandas as pd

from alenv.reporting.statistics import estimate_mean
from benchmarks.accuracy.study import Study
from benchmarks.formatting import format_markdown


def compare_few_labels(study: Study) -> str:
    """Compare the default agent with random queries, by paired differences."""
    rows = {}
    for case in study.cases:
        results = study.run_to_budget("few", ["random", "default"], case)
        point = results.pivot(index="seed", columns="agent", values="micro_f1")
        rows[case.title] = {
            "Labels": str(case.labels),
            **{agent: _format_interval(point[agent]) for agent in ("random", "default")},
            "Lead": _format_interval(point["default"] - point["random"], "+"),
            "The default's worst run": f"{100 * point['default'].min():.1f}",
        }
    return format_table(rows)


def _format_interval(values: pd.Series, sign: str = "") -> str:
    mean = estimate_mean([100 * values.to_numpy()[None]])
    return f"{mean.value:{sign}.1f} ± {mean.half_width:.1f}"


def format_table(rows: dict[str, dict[str, str]], title: str = "Graph") -> str:
    return format_markdown(title, pd.DataFrame(rows).T).replace("`", "")
