"""One fit of `bayes`: the solution, and a calibrated link for each degree of group novelty.

A node's novelty is the index of the finest grouping in which its group has a label, or the number
of groupings if there is none. The link for novelty k is calibrated on labels that were predicted
with their whole group of grouping k - 1 held out, which is how such a node is predicted.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from alenv.classifiers.bayes.groups import Grouping, mark_has_peer
from alenv.classifiers.bayes.kernels import Rows
from alenv.classifiers.bayes.links import Link
from alenv.classifiers.bayes.mixture import Mixture
from alenv.classifiers.bayes.solvers import HeldOutPredictor, MeanFunction, Solver

MIN_CALIBRATION_LABELS = 20
"""A degree of novelty with fewer held-out labels also uses those of the next degree."""
MEMBER_EXCEPTION_RATE = 0.02
"""Prior rate of members that differ from their group. A confidence of 0.99 thus needs evidence."""
NEW_GROUP_EXCEPTION_RATE, SHIFTED_EXCEPTION_RATE = 0.25, 0.5
"""Prior rate at which an unlabelled group is unlike every labelled one, if groups explain all the
noise; and its minimum if the unlabelled groups were out of reach, so that held-out groups do not
represent them."""
MIN_RECENT_LABELS, AVOIDANCE_RATIOS = 10, (0.4, 0.8)
"""Avoidance is full and absent at these ratios of reached to expected nodes."""
RECENT_DIVISORS = (4, 8)
"""The last quarter of the labels shows weak avoidance, and the last eighth shows it sooner."""


@dataclass(frozen=True, eq=False)
class Fit:
    """The fit to L labels with weights above zero.

    Attributes:
        labels: Shape (L, C).
        weights: Loss weights, shape (L,).
        solver: The solution for their targets.
        function: Its mean function, after any self-training.
        links: One link for each degree of novelty.
    """

    labels: np.ndarray
    weights: np.ndarray
    solver: Solver
    function: MeanFunction
    links: Sequence[Link]

    @property
    def nodes(self) -> np.ndarray:
        """The labelled nodes, shape (L,)."""
        return self.solver.nodes

    @property
    def mixture(self) -> Mixture:
        """The kernel."""
        return self.solver.mixture

    @cached_property
    def group_counts(self) -> list[np.ndarray]:
        """For each grouping, the total label weight in each group."""
        return [
            np.bincount(grouping.ids[self.nodes], self.weights, len(grouping.sizes))
            for _, grouping in self.mixture.groupings
        ]

    def count_group_labels(self, rows: np.ndarray) -> np.ndarray:
        """Count the labels in each row's group of the main grouping; zeros without groupings."""
        if (grouping := self.mixture.main_grouping) is None:
            return np.zeros(len(rows), np.int64)
        counts = np.bincount(grouping.ids[self.nodes], minlength=len(grouping.sizes))
        return counts[grouping.ids[rows]]

    def compute_group_share(self, grouping_count: int | None = None) -> float:
        """Return the share of the noise that the finest groupings explain; by default all."""
        groupings = self.mixture.groupings[:grouping_count]
        return sum(variance * each.coverage for variance, each in groupings) / self.mixture.noise

    def calibrate(self, indices: np.ndarray, predict_held_out: HeldOutPredictor) -> Fit:
        """Calibrate one link for each degree of novelty on the labels at `indices`.

        Args:
            indices: Indices into the labels, shape (n,).
            predict_held_out: Gives their held-out outputs.
        """
        if not self.mixture.groupings:
            return self
        links: list[Any] = []
        solver, pool = self.solver, (indices[:0], self.labels[:0].T)
        is_first = _mark_first(self.mixture.groupings[0][1].ids[self.nodes[indices]])
        held_out_groupings = [None, *(grouping for _, grouping in self.mixture.groupings)]
        for novelty, grouping in reversed(list(enumerate(held_out_groupings))):
            outputs = predict_held_out(grouping).T
            mask = self._compute_held_out_novelty(grouping)[indices] == novelty
            if grouping:  # The members of a held-out group repeat one piece of evidence.
                mask &= is_first
            if mask.sum() >= MIN_CALIBRATION_LABELS:
                pool = indices[mask], outputs[:, mask]
            else:
                mask |= not links
                pool = np.append(pool[0], indices[mask]), np.hstack([pool[1], outputs[:, mask]])
            labels, targets = self.labels[pool[0]], solver.targets[pool[0]]
            link = self.links[0].calibrate(labels, targets, pool[1])
            rates = self._get_exception_rates(novelty)
            links.append(link.fit_exception_rate(labels, pool[1], *rates))
        return replace(self, links=links[::-1])

    def predict(self, rows: Rows, linear: np.ndarray | None = None) -> np.ndarray:
        """Predict `rows`, shape (len(rows), C). For `linear`, see `MeanFunction.evaluate`."""
        is_labelled = [
            counts[grouping.ids[rows]] > 0
            for counts, (_, grouping) in zip(self.group_counts, self.mixture.groupings, strict=True)
        ]
        return self._apply_links(self.function.evaluate(rows, linear), _find_first(is_labelled))

    def predict_held_out(self, grouping: Grouping | None = None) -> np.ndarray:
        """Predict each label without it, or without its group in `grouping`; shape (L, C)."""
        outputs = self.solver.predict_held_out(np.arange(len(self.nodes)), grouping)
        return self._apply_links(outputs.T, self._compute_held_out_novelty(grouping))

    def link_prequential(self, outputs: np.ndarray) -> np.ndarray:
        """Link the last labels' outputs from earlier labels alone, shape (count, C)."""
        start, groupings = len(self.nodes) - len(outputs), self.mixture.groupings
        is_labelled = [~_mark_first(grouping.ids[self.nodes])[start:] for _, grouping in groupings]
        return self._apply_links(outputs.T, _find_first(is_labelled))

    def restrict(self, mask: np.ndarray) -> Fit:
        """Solve again for the labels in `mask`, with the same kernel and links."""
        weights = self.weights[mask]
        solver = self.solver.reset().extend(self.nodes[mask], self.solver.targets[mask], weights)
        return Fit(self.labels[mask], weights, solver, solver.build_function(), self.links)

    def _get_exception_rates(self, novelty: int) -> tuple[float, float]:
        """Return the prior mean and the minimum of the exception rate."""
        if not novelty:
            return MEMBER_EXCEPTION_RATE, 0.0
        share = self.compute_group_share(novelty)
        return NEW_GROUP_EXCEPTION_RATE * share, SHIFTED_EXCEPTION_RATE * share * self._avoidance

    @cached_property
    def _avoidance(self) -> float:
        """From 0 to 1: how far the latest labels avoided the groups that still have no label.

        Random labels reach unlabelled groups in proportion to their size, and queries prefer large
        ones. If far fewer or smaller ones were reached, the rest is new or is not in the pool.
        """
        counts = (len(self.nodes) // divisor for divisor in RECENT_DIVISORS)
        return max(map(self._measure_avoidance, counts))

    def _measure_avoidance(self, recent_count: int) -> float:
        grouping = self.mixture.main_grouping
        if grouping is None or recent_count < MIN_RECENT_LABELS:
            return 0.0
        groups, first_indices = np.unique(grouping.ids[self.nodes], return_index=True)
        new_sizes = grouping.sizes[groups[first_indices >= len(self.nodes) - recent_count]]
        unlabelled_sizes = np.delete(grouping.sizes, groups).astype(np.float64)
        mean_size = unlabelled_sizes @ unlabelled_sizes / max(unlabelled_sizes.sum(), 1)
        expected_count = recent_count * unlabelled_sizes.sum() / len(grouping.ids)
        # One group of the mean size is added, so that few labels give a ratio near 1.
        ratio = (new_sizes.sum() / max(mean_size, 1) + 1) / (
            max(expected_count, len(new_sizes)) + 1
        )
        return float(np.interp(ratio, AVOIDANCE_RATIOS, (1, 0)))

    def _compute_held_out_novelty(self, held_out: Grouping | None) -> np.ndarray:
        excluded_ids = held_out.ids[self.nodes] if held_out else self.nodes
        return _find_first(
            [
                mark_has_peer(grouping.ids[self.nodes], excluded_ids)
                for _, grouping in self.mixture.groupings
            ]
        )

    def _apply_links(self, outputs: np.ndarray, novelty: np.ndarray) -> np.ndarray:
        predictions = self.links[-1](outputs)
        for index, link in enumerate(self.links[:-1]):
            mask = novelty == index
            predictions[:, mask] = link(outputs[:, mask])
        return predictions.T


def _mark_first(ids: np.ndarray) -> np.ndarray:
    """Mark the first occurrence of each id."""
    mask = np.zeros(len(ids), bool)
    mask[np.unique(ids, return_index=True)[1]] = True
    return mask


def _find_first(masks: Sequence[np.ndarray]) -> np.ndarray:
    """Return for each position the index of the first mask that is set, or `len(masks)`."""
    return np.cumprod(np.logical_not(masks), axis=0).sum(axis=0)
