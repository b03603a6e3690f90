"""A classifier of your own: the nearest class mean of features smoothed over the graph."""

import numpy as np

import alenv
from alenv.experiments import summary_text


class NearestMean(alenv.Classifier):
    def prepare(self, graph: alenv.Graph) -> None:
        def smooth_features() -> np.ndarray:
            rows = graph.propagate(graph.propagate(alenv.node_inputs(graph)))
            return alenv.unit_rows(rows - rows.mean(axis=0))

        # Computed once, kept on disk and shared by all workers.
        self.rows = graph.derived("nearest-mean-v1", smooth_features)

    def fit(
        self,
        nodes: np.ndarray,
        soft_labels: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> alenv.Prediction:
        # A class with no label yet gets a mean of zero, so all C columns are always there.
        means = alenv.unit_rows((soft_labels * weights[:, None]).T @ self.rows[nodes])
        return alenv.Prediction(alenv.softmax(10 * self.rows @ means.T), embeddings=self.rows)


if __name__ == "__main__":
    results = alenv.evaluate(["random", "coreset"], "digits", classifier=NearestMean, seeds=5)
    print(summary_text(results))
