"""Markdown tables and the numbers in them."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def print_table_header(title: str, method: str, *columns: str) -> None:
    print(f"\n## {title}\n\n{method}\n\n| {' | '.join(columns)} |", flush=True)
    print("|---" * len(columns) + "|", flush=True)


def print_table_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def format_markdown(title: str, cells: "pd.DataFrame") -> str:
    """Format a frame of strings, with `title` above its index."""
    rows = [[title, *cells.columns], ["---"] * (1 + cells.shape[1])]
    rows += [[f"`{name}`", *values] for name, values in cells.iterrows()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def format_paired_table(
    title: str,
    results: "pd.DataFrame",
    baseline: str,
    column_key: str = "graph",
    metric: str = "micro_f1",
) -> str:
    """Format one point of each curve: the mean, and in brackets the gain over `baseline`."""
    from alenv.experiments import summarise

    def format_cell(row: "pd.Series") -> str:
        if row["agent"] == baseline:
            return f"{100 * row[metric]:.1f} ± {100 * row[f'{metric}_ci']:.1f}"
        gain, half_width = 100 * row[f"{metric}_gain"], 100 * row[f"{metric}_gain_ci"]
        return f"{100 * row[metric]:.1f} ({gain:+.1f} ± {half_width:.1f})"

    summary = summarise(results, baseline)
    cells = summary.assign(cell=summary.apply(format_cell, axis=1))
    cells = cells.pivot(index="agent", columns=column_key, values="cell")
    return format_markdown(
        title, cells.loc[results["agent"].unique(), results[column_key].unique()]
    )


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{_format_significant(1000 * seconds)} ms"
    return f"{_format_significant(seconds)} s"


def format_size(byte_count: float) -> str:
    return f"{byte_count / 1e6:.0f} MB" if byte_count < 1e9 else f"{byte_count / 1e9:.1f} GB"


def format_ratio(value: float) -> str:
    return f"{_format_significant(value)}x"


def _format_significant(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
