"""A view as a line of text or as an image."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from alenv.core.view import View
from alenv.graph.spectral import compute_principal_components
from alenv.utils.arrays import percentile

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_POINTS = 20_000
"""Larger graphs are subsampled in a scatter plot."""


def render_text(view: View, accuracy: float) -> str:
    """Describe the round, the cost, the validation score and the labels of each class."""
    text = f"round {view.round}: spent {view.spent:g} of {view.budget:g}"
    text += f", {_format_score(view, accuracy)}"
    if view.num_classes == 1:
        return text
    return f"{text}, labels by class {(view.soft_labels > 0.5).sum(axis=0).tolist()}"


def render_image(view: View, accuracy: float) -> np.ndarray:
    """Return the plot of `draw_embedding` as an RGB array of shape (480, 480, 3)."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    canvas = FigureCanvasAgg(Figure(figsize=(4.8, 4.8), dpi=100, layout="tight"))
    axes = canvas.figure.subplots()
    draw_embedding(axes, view)
    axes.set_title(f"{len(view.labelled)} labels, {_format_score(view, accuracy)}")
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3].copy()


def draw_embedding(axes: "Axes", view: View) -> np.ndarray:
    """Scatter the nodes of a single episode, coloured by prediction, and outline labelled ones.

    Returns:
        The position of every node, of shape (node_count, 2).
    """
    from matplotlib import colormaps

    points = compute_principal_components(view.embeddings - view.embeddings.mean(axis=0), 2)
    visible = slice(None, None, len(points) // MAX_POINTS + 1)
    rows = np.concatenate([view.soft_labels, view.probabilities[visible]])
    if view.num_classes == 1:
        colours = colormaps["viridis"](percentile(rows[:, 0]))
    else:
        palette = colormaps["tab10" if view.num_classes <= 10 else "tab20"]
        colours = palette(rows.argmax(axis=1) % palette.N)
    label_colours, node_colours = np.split(colours, [len(view.labelled)])
    x, y = points.T
    axes.scatter(x[visible], y[visible], s=6, c=node_colours, alpha=0.5, linewidths=0)
    axes.scatter(x[view.labelled], y[view.labelled], s=40, c=label_colours, edgecolors="black")
    axes.set(xticks=[], yticks=[])
    return points


def _format_score(view: View, accuracy: float) -> str:
    return f"validation {view.task.metrics[0].__name__.replace('_', ' ')} {accuracy:.1%}"


RENDERERS: dict[str, Callable[[View, float], str | np.ndarray]] = {
    "ansi": render_text,
    "rgb_array": render_image,
}
