"""Statistics, tables and plots of evaluation results. Importing this loads pandas."""

from alenv.reporting.plots import plot_curves
from alenv.reporting.pooling import read_results
from alenv.reporting.report import compare, write_page, write_report
from alenv.reporting.summary import mean_gains, summarise
from alenv.reporting.tables import summary_text

__all__ = [
    "compare",
    "mean_gains",
    "plot_curves",
    "read_results",
    "summarise",
    "summary_text",
    "write_page",
    "write_report",
]
