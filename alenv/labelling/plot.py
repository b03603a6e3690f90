"""A plot of the node embeddings, with the labelled and the most uncertain nodes marked."""

import io
import warnings
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.colors import Normalize, to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType

from alenv.labelling.layout import compute_layout
from alenv.labelling.predictions import IntervalPredictions, Predictions
from alenv.labelling.session import LabellingSession
from alenv.utils.text import truncate_text

UNCERTAIN_FRACTION = 0.1
MAX_LEGEND_SIZE = 20
_OUTLINE_STYLE: dict[str, Any] = {"edgecolors": "black", "linewidths": 0.7}
_LABELLED_STYLE: dict[str, Any] = _OUTLINE_STYLE | {"marker": "*", "s": 130}
_UNCERTAIN_STYLE: dict[str, Any] = _OUTLINE_STYLE | {"marker": "o", "s": 45, "facecolors": "none"}


def render_embedding_plot(session: LabellingSession, image_format: str) -> bytes:
    """Plot the embeddings, coloured by prediction.

    Args:
        session: The session whose model is plotted.
        image_format: A format that Matplotlib writes, such as "png".

    Returns:
        The content of the image file.
    """
    unlabelled_mask = session.get_unlabelled_mask()
    rows, positions = compute_layout(session.model, unlabelled_mask)
    (x, y), is_labelled = positions.T, ~unlabelled_mask[rows]
    predictions, unlabelled = session.model.predict(rows), np.flatnonzero(~is_labelled)
    uncertain = unlabelled[np.argsort(-predictions.uncertainty[unlabelled])]
    uncertain = uncertain[: round(UNCERTAIN_FRACTION * len(unlabelled))]
    legend_colours, colours = _assign_colours(predictions)

    # Class names are text, not TeX, and may be in a script that the font lacks.
    with rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=(8, 5.5), layout="constrained")
        axes = figure.subplots()
        axes.scatter(x, y, c=colours, s=14, linewidths=0)
        axes.scatter(x[is_labelled], y[is_labelled], c=colours[is_labelled], **_LABELLED_STYLE)
        markers = {
            "labelled": axes.scatter([], [], c="white", **_LABELLED_STYLE),
            "least certain tenth": axes.scatter(x[uncertain], y[uncertain], **_UNCERTAIN_STYLE),
        }
        names = list(legend_colours)[:MAX_LEGEND_SIZE]
        handles = [Line2D([], [], marker="o", linestyle="", color=legend_colours[n]) for n in names]
        texts = [truncate_text(name, 30) for name in names]
        figure.legend([*handles, *markers.values()], [*texts, *markers], loc="outside right upper")
        graph = session.graph
        sample_text = f"{len(rows):,} of " if len(rows) < graph.num_nodes else ""
        axes.set_title(
            f"{truncate_text(graph.name, 40)}: {sample_text}{graph.num_nodes:,} nodes (t-SNE)"
        )
        axes.set_axis_off()
        figure.savefig(image := io.BytesIO(), format=image_format, dpi=100)
    return image.getvalue()


def _assign_colours(predictions: Predictions) -> tuple[dict[str, ColorType], np.ndarray]:
    """Return the legend's colours and each node's. A set has that of its most probable class."""
    if isinstance(predictions, IntervalPredictions):
        values, palette = predictions.labels.astype(float), colormaps["viridis"]
        scale = Normalize(values.min(), values.max())
        ticks = np.linspace(values.min(), values.max(), 5)
        return {f"{tick:.3g}": palette(scale(tick)) for tick in ticks}, palette(scale(values))
    palette = colormaps["tab10" if len(predictions.classes) <= 10 else "tab20"]
    legend: dict[str, ColorType] = {
        name: palette(index % palette.N) for index, name in enumerate(predictions.classes)
    }
    return legend, np.array([legend.get(name, to_rgba("grey")) for name in predictions.top_classes])
