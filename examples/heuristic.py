"""A heuristic in ten lines. From this directory: alenv evaluate --agent heuristic:Doubtful ..."""

import numpy as np

import alenv
from alenv.experiments import summary_text


class Doubtful(alenv.Scorer):
    """Prefer uncertain nodes that are central and far from every label."""

    def score(self, view: alenv.View) -> np.ndarray:
        second, first = np.sort(view.probabilities, axis=1)[:, -2:].T
        uncertainty = alenv.percentile(second - first)
        return uncertainty + view.state("pagerank") + view.state("distance")


if __name__ == "__main__":
    results = alenv.evaluate(["random", Doubtful], "digits", seeds=5)
    print(summary_text(results))
