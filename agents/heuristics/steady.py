"""`steady`: `variance`, extended for rare classes and large budgets."""

from dataclasses import dataclass

import numpy as np

from alenv import View

from .variance import Variance

CENTRAL_LABELS, MIN_CENTRALITY = 10, 0.05
"""The first labels each decide a whole region, and a well-connected node is less often an exception
in its region. With more labels, that preference cost accuracy."""
MARGIN_START_LABELS, MARGIN_FULL_LABELS, MARGIN_POWER = 50, 450, 8
"""Between these label counts, the exponent on a node's own uncertainty rises to this power. By then
the dense regions are settled, and what remains to learn lies at the class boundaries."""
MIN_GROUP_SIZE = 3
"""A node in an unlabelled group of this size counts as fully uncertain, whatever its margin."""
FOLLOW_UP_SHARE = 0.4
"""Share of the queries that go to one rare class. With k rare classes it is divided by sqrt(k)."""
RARE_PREDICTION_SHARE, RARE_LABEL_SHARE, MAX_RARE_LABELS = 0.15, 0.75, 20
"""A class is rare while its shares of the predictions and of the labels are below these fractions
of a uniform share, and it has fewer than 20 labels."""
MIN_LIFT = 3
"""A follow-up must be this many times as likely to find its class as the queries so far were."""
MIN_ODDS, ODDS_SAMPLE_SIZE = 1.5, 500
"""Where the top class is typically less than 1.5 times as likely as the next, the graph says too
little. Selected queries then only distort the class shares, and lose to random ones."""
MAX_KERNEL_ENTRIES, MIN_CANDIDATES_PER_QUERY = 4_000_000, 50
"""Predicting a candidate takes time in proportion to the label count, so the pool is sampled."""


@dataclass(eq=False)
class Steady(Variance):
    """For classes: start at central nodes, follow up rare classes, and end at uncertain nodes."""

    def get_candidate_limit(self, view: View, n: int) -> int:
        affordable = MAX_KERNEL_ENTRIES // max(len(view.labelled), 1)
        return min(self.candidates, max(affordable, MIN_CANDIDATES_PER_QUERY * n))

    def get_trust(self, view: View) -> float:
        has_many_labels = view.labelled.shape[-1] >= MARGIN_START_LABELS
        if has_many_labels and view.task.is_single_label and view.num_classes > 1:
            sample = view.pool[:: len(view.pool) // ODDS_SAMPLE_SIZE + 1]
            top_two = np.sort(view.get_probabilities(sample))[:, -2:]
            second, first = np.log(top_two + 1e-9).mean(axis=0)
            if first - second < np.log(MIN_ODDS) and _mark_new_groups(view, sample).mean() < 0.5:
                return 0.0
        return super().get_trust(view)

    def compute_candidate_factors(self, view: View, pool: np.ndarray) -> np.ndarray | float:
        label_count = view.labelled.shape[-1]
        if not view.task.is_single_label or CENTRAL_LABELS <= label_count <= MARGIN_START_LABELS:
            return 1.0
        if label_count < CENTRAL_LABELS:
            return np.sqrt(MIN_CENTRALITY + view.state("pagerank")[pool])
        certainty = view.task.compute_certainty(view.get_probabilities(pool))
        power = np.interp(label_count, (MARGIN_START_LABELS, MARGIN_FULL_LABELS), (0, MARGIN_POWER))
        # Where the classifier is uncertain of every node, its uncertainty singles out none.
        power = np.float32(power * certainty.mean())
        return (1.001 - certainty * ~_mark_new_groups(view, pool)) ** power

    def select(self, view: View, n: int) -> np.ndarray:
        follow_ups = self._select_follow_ups(view, n) if view.task.is_single_label else []
        if not follow_ups:
            return super().select(view, n)
        if len(follow_ups) == n:
            return np.array(follow_ups)
        others = super().select(view.assuming(follow_ups), n - len(follow_ups))
        return np.append(others, follow_ups)

    def _select_follow_ups(self, view: View, n: int) -> list[int]:
        """Return at most `n` nodes that probably belong to a rare class."""
        counts = view.soft_labels.sum(axis=0)
        is_seen, label_count = counts >= 0.5, counts.sum()
        target = min(RARE_LABEL_SHARE * label_count / max(is_seen.sum(), 1), MAX_RARE_LABELS)
        if not (is_rare := is_seen & (counts + 1 < target)).any():
            return []
        pool = self.sample_candidates(view, n)
        probabilities = view.get_probabilities(pool)
        shares = np.bincount(probabilities.argmax(axis=1), minlength=len(counts)) / len(pool)
        if not (is_rare := is_rare & (shares < RARE_PREDICTION_SHARE / is_seen.sum())).any():
            return []
        probabilities, counts, selected = probabilities[:, is_rare], counts[is_rare], []
        # A second label in a group would only repeat the first.
        groups = pool if view.prediction.groups is None else view.prediction.groups[pool]
        if view.prediction.groups is not None:
            probabilities[np.isin(groups, view.prediction.groups[view.labelled])] = 0
        for _ in range(self.rng.binomial(n, FOLLOW_UP_SHARE / is_rare.sum() ** 0.5)):
            best = probabilities.max(axis=0)
            gains = best * (target - counts) * (best > MIN_LIFT * counts / label_count)
            if gains[column := gains.argmax()] <= 0:
                break
            index = probabilities[:, column].argmax()
            selected.append(pool[index])
            counts[column] += best[column]
            probabilities[groups == groups[index]] = 0
        return selected


def _mark_new_groups(view: View, rows: np.ndarray) -> np.ndarray:
    """Mark the rows whose group has at least `MIN_GROUP_SIZE` nodes and no label."""
    if (groups := view.prediction.groups) is None:
        return np.zeros(len(rows), bool)
    sizes = np.bincount(groups)
    sizes[groups[view.labelled]] = 0
    return sizes[groups[rows]] >= MIN_GROUP_SIZE
