"""`python -m benchmarks.pretrained`: the gain of a trained policy over the fixed rules.

It scores the snapshots of the trainings in `--run`, and plots their gain against the number of
training queries. Without `--run`, it prints the gain of `default` over `variance`.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import alenv
from alenv.reporting.statistics import compute_area, estimate_gain
from benchmarks.arguments import make_study_parser
from benchmarks.formatting import format_markdown
from benchmarks.learning import BUDGET, GRAPH_SETS, MIN_NODES_FOR_BUDGET, Scores, Study

METRICS = {"micro_f1": "Accuracy", "macro_f1": "Macro-F1"}
UNEVEN_RATIO = 4
"""A graph has uneven classes if its largest is more than this many times its smallest."""
type Areas = dict[str, Scores]


def list_snapshots(runs: Sequence[Path]) -> dict[int, dict[str, Path]]:
    """Return, for each number of training queries, the checkpoint of each run by a unique name."""
    counts = sorted(int(path.name) for path in (runs[0] / "snapshots").iterdir())
    return {
        count: {
            f"run{index}-{count}": run / "snapshots" / str(count) for index, run in enumerate(runs)
        }
        for count in counts
    }


def compute_areas(study: Study, agents: Mapping[str, str | Path]) -> Areas:
    """Return, by metric, the areas under the curves of `agents`: trainings of one policy."""
    areas: Areas = {metric: [] for metric in METRICS}
    for name, graph in study.graphs.items():
        budget = BUDGET if graph.num_nodes >= MIN_NODES_FOR_BUDGET else None
        rows = alenv.evaluate(
            agents,
            {name: graph},
            seeds=study.seed_count,
            budget=budget,
            out=study.output_directory / "results" / next(iter(agents)) / name,
            workers=study.workers,
        )
        for metric, scores in areas.items():
            curves = rows.pivot(index=["agent", "seed"], columns="labels", values=metric)
            area = compute_area(curves.to_numpy(), curves.columns.to_numpy())
            scores.append(100 * area.reshape(len(agents), -1))
    return areas


def tabulate_gains(study: Study, areas: Areas, baselines: Mapping[str, Areas]) -> pd.DataFrame:
    """Return one row for each metric and baseline, with the mean over uneven graphs at its end."""
    labels = [np.asarray(graph.labels) for graph in study.graphs.values()]
    sizes = [np.unique_counts(each[each >= 0]).counts for each in labels]
    uneven = [index for index, each in enumerate(sizes) if each.max() > UNEVEN_RATIO * each.min()]
    print("Uneven classes:", *(list(study.graphs)[index] for index in uneven))
    rows = {}
    for rule, baseline in baselines.items():
        for metric, title in METRICS.items():
            pair = areas[metric], baseline[metric]
            rows[f"{title} over {rule}"] = row = study.format_gains(*pair)
            if uneven:
                gain = estimate_gain(*([scores[index] for index in uneven] for scores in pair))
                row["Uneven"] = f"{gain.value:+.2f} ± {gain.half_width:.2f}"
    return pd.DataFrame(rows).T


def plot_gains(
    study: Study, stages: Mapping[int, Areas], baselines: Mapping[str, Areas], path: Path
) -> None:
    """Plot the gain over `variance` along the training: by graph, and the mean with interval."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    millions = np.array(list(stages)) / 1e6
    for axes, (metric, title) in zip(figure.subplots(1, 2), METRICS.items(), strict=True):
        baseline, scores = baselines["variance"][metric], [s[metric] for s in stages.values()]
        for index, name in enumerate(study.graphs):
            gains = [each[index].mean() - baseline[index].mean() for each in scores]
            axes.plot(millions, gains, linewidth=1, alpha=0.6, label=name)
        estimates = [estimate_gain(each, baseline) for each in scores]
        mean, half_width = np.array([(each.value, each.half_width) for each in estimates]).T
        axes.plot(millions, mean, "o-", color="black", label="mean, 95% interval")
        axes.fill_between(millions, mean - half_width, mean + half_width, color="0.85")
        default_gain = float(estimate_gain(baselines["default"][metric], baseline).value)
        axes.axhline(default_gain, color="black", linestyle="--", label="default")
        axes.axhline(0, color="black", linewidth=0.8, linestyle=":", label="variance")
        axes.set(title=f"{title} on unseen graphs", xlabel="Training queries (millions)")
        axes.set_ylabel("Gain over variance (points)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main(arguments: list[str] | None = None) -> None:
    parser = make_study_parser("benchmarks.pretrained", __doc__, ["gains"], seed_count=12)
    parser.add_argument("--graphs", choices=list(GRAPH_SETS), default="design")
    parser.add_argument(
        "--run",
        type=Path,
        action="append",
        default=[],
        help="a directory from `python -m alenv_agents.pretrained`; repeat it for each seed",
    )
    options = parser.parse_args(arguments)
    seed_count = 2 if options.quick else options.seeds
    study = Study(options.out, options.graphs, seed_count, options.workers, None, options.quick)
    baselines = {rule: compute_areas(study, {rule: rule}) for rule in ("variance", "default")}
    if options.run:
        snapshots = list_snapshots(options.run)
        stages = {count: compute_areas(study, agents) for count, agents in snapshots.items()}
        plot_gains(study, stages, baselines, options.out / "gains.png")
        title, areas = "group-ppo", stages[max(stages)]
    else:
        title, areas = "default", baselines.pop("default")
    print(format_markdown(title, tabulate_gains(study, areas, baselines)))


if __name__ == "__main__":
    main()
