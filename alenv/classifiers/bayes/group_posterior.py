"""The posterior of `bayes` when nodes come in groups.

Each group has an effect whose posterior variance is s. A label of the member x, with basis variance
v and noise n, lowers the variance of every member y by (cov(x, y) + s)² / (v + s + n). Members lie
close together in the basis, so cov(x, y) is taken as v. With m the group's share of the importance,
the numerator of the reduction gains m s (s + 2 v). Labels of one group repeat each other, so the
basis term is discounted by the share of the finest effect's prior variance that remains.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from alenv.classifiers.posterior import LOOKAHEAD_NOISE, Lookahead, Posterior


class GroupEffects(NamedTuple):
    """The effects of one grouping.

    Attributes:
        ids: Group of each node, shape (N,).
        sizes: Node count of each group, shape (G,).
        variances: Posterior variance of each group's effect, shape (G,).
        prior_variance: Variance of an effect without labels.
        noise: Variance of a label around its group's effect.
    """

    ids: np.ndarray
    sizes: np.ndarray
    variances: np.ndarray
    prior_variance: float
    noise: float


@dataclass(frozen=True, eq=False)
class GroupPosterior(Posterior):
    """A `Posterior` with independent group effects."""

    effects: Sequence[GroupEffects] = ()

    def select_rows(self, rows: np.ndarray) -> Posterior:
        effects = [
            effect._replace(ids=ids, sizes=np.bincount(ids, minlength=len(effect.sizes)))
            for effect in self.effects
            for ids in [effect.ids[rows]]
        ]
        return Posterior.select_rows(replace(self, effects=effects), rows)

    def lookahead(self, importance: np.ndarray | None, candidates: np.ndarray | None) -> Any:
        rows = slice(None) if candidates is None else candidates
        ids = np.stack([effect.ids[rows] for effect in self.effects])
        variances = np.stack([effect.variances[effect.ids[rows]] for effect in self.effects])
        masses = np.zeros_like(variances)
        if importance is not None:
            for mass, group_ids, effect in zip(masses, ids, self.effects, strict=True):
                mass[:] = _estimate_masses(effect, self.sample, importance)[group_ids]
        smooth = super().lookahead(importance, candidates)
        return GroupLookahead(smooth, self.effects, ids, variances, masses)


def _estimate_masses(effect: GroupEffects, sample: Any, importance: np.ndarray) -> np.ndarray:
    """Sum the importance in each group, over N. Nodes outside `sample` get the mean importance."""
    mean = importance.mean()
    excess = np.bincount(effect.ids[sample], importance - mean, len(effect.sizes))
    return (effect.sizes * mean + excess) / len(effect.ids)


@dataclass(eq=False)
class GroupLookahead:
    """Adds group effects to a `Lookahead`. Arrays have shape (grouping count, candidate count)."""

    smooth: Lookahead
    effects: Sequence[GroupEffects]
    ids: np.ndarray
    variances: np.ndarray
    masses: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        """Each candidate's posterior variance."""
        return self.smooth.variance + self.variances.sum(axis=0)

    @property
    def reduction(self) -> np.ndarray:
        """For each candidate, how much its label would lower the mean variance of all nodes."""
        smooth_variance = self.smooth.variance
        # A member of a finer group shares the coarser effects too.
        shared = np.cumsum(self.variances[::-1], axis=0)[::-1] - self.variances + smooth_variance
        gain = (self.masses * self.variances * (self.variances + 2 * shared)).sum(axis=0)
        novelty = self.variances[0] / self.effects[0].prior_variance
        gain += novelty * self.smooth.reduction * (smooth_variance + LOOKAHEAD_NOISE)
        return gain / (self.variance + LOOKAHEAD_NOISE)

    def assume(self, candidate: Any) -> None:
        """Update as if `candidate` had been labelled; -1 stands for none."""
        if candidate < 0:
            return
        # Arrays are replaced, never written to, so that shallow copies stay independent.
        self.smooth = copy(self.smooth)
        self.smooth.assume(candidate)
        current = self.variances[:, [candidate]]
        noise = np.array([[effect.noise] for effect in self.effects], current.dtype)
        remaining = current * noise / (current + noise)
        self.variances = np.where(self.ids == self.ids[:, [candidate]], remaining, self.variances)
