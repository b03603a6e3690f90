"""Time and memory as the graph, the budget and the number of classes grow."""

from benchmarks import measurements
from benchmarks.formatting import format_duration, format_ratio, format_size, print_table_header
from benchmarks.harness import Harness, Measurements

ARXIV = "files/arxiv_structure.npz"
COLUMNS = ("Loading", "Preparation", "Round", "Peak memory")
METHOD = (
    "Preparation runs from the loaded graph to the end of a first round. The round is the mean of "
    "the budget's last three, selection included: 40 labels each up to 800 on arXiv, else 15 each "
    "up to 85. `synthetic` has 10 edges a node, 128 features and 4 classes."
)


def measure_default_agent(harness: Harness) -> None:
    small, medium, large = _get_node_counts(harness)
    print_table_header(
        "Scale, with the default agent and classifier",
        f"{METHOD} The cache is empty unless stated. Growth is against the row above.",
        *("Graph", *COLUMNS, "Growth of preparation, round, memory"),
    )
    with harness.print_row("arXiv, 169,343 nodes, 40 classes") as cells:
        harness.use_cache("scale-arxiv")
        cells += [*_format_cells(_measure_arxiv(harness, "default", "bayes")), ""]
    previous: Measurements = {}
    for nodes in (small, medium, large):
        with harness.print_row(f"`synthetic`, {nodes:,} nodes") as cells:
            harness.use_cache(f"scale-{nodes}")
            current = harness.measure(
                measurements.time_environment, _make_synthetic_spec(nodes), "default", "bayes"
            )
            keys = ("preparation", "round", "peak") if previous else ()
            cells += [
                *_format_cells(current),
                ", ".join(format_ratio(current[key] / previous[key]) for key in keys),
            ]
            previous = current
    for change, classes, budget in [
        ("850 labels, warm cache", 4, 850),
        ("40 classes", 40, 85),
        ("both, warm cache", 40, 850),
    ]:
        with harness.print_row(f"`synthetic`, {medium:,} nodes, {change}") as cells:
            harness.use_cache(f"scale-{medium}")
            source, budget = _make_synthetic_spec(medium, classes), min(budget, medium // 5)
            current = harness.measure(
                measurements.time_environment, source, "default", "bayes", budget
            )
            cells += [*_format_cells(current), ""]


def measure_other_methods(harness: Harness) -> None:
    large = _get_node_counts(harness)[-1]
    print_table_header(
        "Scale, with other methods",
        f"{METHOD} Agents run under `bayes`, whose arrays are cached if the section `scale` ran "
        "before; `hgnn` runs with `entropy`. MetRA is trained briefly on a small graph first.",
        *("Method", "Graph", *COLUMNS),
    )
    for name, classifier in [("entropy", "hgnn"), ("metra", "bayes"), ("doctor", "bayes")]:
        method = f"`{name if classifier == 'bayes' else classifier}`"
        for graph in ("arxiv", large):
            title = "arXiv" if graph == "arxiv" else f"`synthetic`, {large:,} nodes"
            with harness.print_row(method, title) as cells:
                harness.use_cache(f"scale-{graph}")
                agent = harness.measure(measurements.prepare_agent, name, harness.directory)["spec"]
                cells += _format_cells(
                    _measure_arxiv(harness, agent, classifier)
                    if graph == "arxiv"
                    else harness.measure(
                        measurements.time_environment,
                        _make_synthetic_spec(large),
                        agent,
                        classifier,
                    )
                )


def _get_node_counts(harness: Harness) -> tuple[int, ...]:
    return (400, 450, 500) if harness.is_quick else (10_000, 100_000, 1_000_000)


def _make_synthetic_spec(nodes: int, classes: int = 4) -> str:
    return f"synthetic(nodes={nodes}, classes={classes}, features=128, degree=10)"


def _measure_arxiv(harness: Harness, agent: str, classifier: str) -> Measurements:
    budget, batch_size = (20, 4) if harness.is_quick else (800, 40)
    return harness.measure(
        measurements.time_environment,
        harness.get_graph(ARXIV),
        agent,
        classifier,
        budget,
        batch_size,
    )


def _format_cells(result: Measurements) -> list[str]:
    return [
        *(format_duration(result[key]) for key in ("load", "preparation", "round")),
        format_size(result["peak"]),
    ]
