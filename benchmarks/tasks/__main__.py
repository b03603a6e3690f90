"""`python -m benchmarks.tasks [PART...]`: tasks, estimates and bounds as Markdown tables."""

import pandas as pd

from benchmarks.arguments import make_study_parser
from benchmarks.formatting import format_markdown
from benchmarks.tasks import error_bound, parts
from benchmarks.tasks.cost import measure_round_cost
from benchmarks.tasks.estimate import measure_estimate_coverage
from benchmarks.tasks.scaling import measure_scaling
from benchmarks.tasks.study import Study

PARTS = {
    "search": parts.measure_search,
    "from-none": parts.measure_cold_start,
    "skewed": parts.measure_skewed_labels,
    "assisted": parts.measure_assisted,
    "regression": parts.measure_regression,
    "multi-label": parts.measure_multi_label,
    "cost": measure_round_cost,
    "estimate": measure_estimate_coverage,
    "bound-failures": error_bound.measure_failure_rate,
    "bound-labels": error_bound.measure_label_cost,
    "bound-scaling": measure_scaling,
    "bound-pairs": error_bound.measure_pair_label_cost,
}


def main(arguments: list[str] | None = None) -> None:
    options = make_study_parser("benchmarks.tasks", __doc__, PARTS, seed_count=10).parse_args(
        arguments
    )
    study = Study(
        options.out, 2 if options.quick else options.seeds, options.workers, options.quick
    )
    for name in options.parts:
        table = format_markdown(name, pd.DataFrame(PARTS[name](study)).T)
        print(f"{PARTS[name].__doc__}\n\n{table}\n", flush=True)


if __name__ == "__main__":
    main()
