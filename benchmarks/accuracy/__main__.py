"""Measure accuracy per label on the real graphs and print the tables of the docs."""

from benchmarks.accuracy import curves, groups, headline, tables
from benchmarks.accuracy.graphs import ALL_GRAPHS, DEFAULT_GRAPHS
from benchmarks.accuracy.study import CASES, QUICK_CASES, TINY_GRAPH, Study
from benchmarks.arguments import make_study_parser

PARTS = {
    "few": tables.compare_few_labels,
    "classifier": curves.measure_classifier,
    "queries": curves.compare_queries,
    "groups": groups.measure_groups,
    "appended": groups.measure_appended_rows,
    "calibration": curves.measure_calibration,
    "headline": headline.plot_headline,
}


def main(arguments: list[str] | None = None) -> None:
    parser = make_study_parser("benchmarks.accuracy", __doc__, PARTS, seed_count=20)
    parser.add_argument("--curve-seeds", type=int, default=3, help="for all but few and headline")
    parser.add_argument(
        "--graphs", nargs="+", choices=ALL_GRAPHS, default=DEFAULT_GRAPHS, help="for the same parts"
    )
    options = parser.parse_args(arguments)
    cases, out = (QUICK_CASES, options.out / "quick") if options.quick else (CASES, options.out)
    graphs = (TINY_GRAPH,) if options.quick else tuple(options.graphs)
    study = Study(cases, options.seeds, graphs, options.curve_seeds, out, options.workers)
    for part in options.parts:
        print(f"## {part}\n\n{PARTS[part](study)}\n", flush=True)


if __name__ == "__main__":
    main()
