"""Accuracy and scale of pair graphs. The data sets are read from `$ALENV_DATA`."""

from benchmarks.arguments import make_parser
from benchmarks.pairs.links import measure_edges, measure_links
from benchmarks.pairs.matching import measure_matching
from benchmarks.pairs.scale import measure_scale

PARTS = {
    "matching": measure_matching,
    "links": measure_links,
    "edges": measure_edges,
    "scale": measure_scale,
}


def main(arguments: list[str] | None = None) -> None:
    parser = make_parser("benchmarks.pairs", __doc__, PARTS)
    parser.add_argument("--seeds", type=int, default=3, help="by default %(default)s")
    options = parser.parse_args(arguments)
    for part in options.parts:
        PARTS[part](1 if options.quick else options.seeds, options.quick)


if __name__ == "__main__":
    main()
