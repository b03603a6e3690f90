"""The training loop that all PyTorch classifiers share."""

import sys
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from alenv.classifiers.base import Prediction
from alenv.classifiers.neural.backbone import Backbone
from alenv.classifiers.neural.settings import AdamClassifier
from alenv.utils.arrays import rotate_columns, softmax
from alenv.utils.errors import InputError, validate_integer, validate_range

INPUT_SCALE = 3
Forward = Callable[[torch.nn.Module], torch.Tensor]
"""Maps a network to the logits of some nodes."""


class TrainedNetwork(NamedTuple):
    """The model of a `NeuralClassifier`. Without labels it predicts uniform probabilities."""

    network: torch.nn.Module
    has_labels: bool


def validate_pyg_support() -> None:
    """Raise `InputError` if PyG's message-passing layers cannot be built in this interpreter."""
    from alenv.utils import pyg

    class Probe(pyg.SimpleConv):
        """PyG inspects each layer class once, so only a new class shows the failure."""

    try:
        Probe()
    except TypeError as error:
        raise InputError(
            f"This classifier needs Python 3.14: PyG {pyg.VERSION} does not support Python "
            f"{sys.version_info[0]}.{sys.version_info[1]}. bayes, bayes-lite, sgc and hgnn do."
        ) from error


@dataclass(kw_only=True)
class NeuralClassifier(AdamClassifier, Backbone[TrainedNetwork]):
    """A classifier that trains a new PyG network in each fit."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if sys.version_info >= (3, 15):
            validate_pyg_support()

    @abstractmethod
    def create_network(self, class_count: int) -> torch.nn.Module:
        """Return an untrained network with `class_count` outputs."""

    @abstractmethod
    def build_forward(self, nodes: np.ndarray) -> Forward:
        """Return the training pass, restricted to the receptive field of `nodes`."""

    @abstractmethod
    def compute_logits(self, network: torch.nn.Module) -> torch.Tensor:
        """Return the logits that `network` gives all nodes, shape (N, C)."""

    def train(
        self,
        nodes: np.ndarray,
        soft_labels: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> TrainedNetwork:
        # Callers such as SB3's rollouts run with autograd switched off.
        with torch.inference_mode(False), torch.enable_grad(), self.seed_torch(rng):
            network = self.create_network(soft_labels.shape[1]).to(self.device.name).train()
            if has_labels := bool(weights.sum() > 0):
                forward = self.build_forward(nodes)
                targets = self.to_tensor(soft_labels * (weights / weights.sum())[:, None])
                self.minimise(
                    lambda: (-forward(network).log_softmax(dim=1) * targets).sum(),
                    list(network.parameters()),
                )
        return TrainedNetwork(network.eval(), has_labels)

    def predict(self, model: TrainedNetwork) -> Prediction:
        with torch.inference_mode(False), torch.no_grad():
            logits = self.compute_logits(model.network).cpu().numpy()
        return Prediction(softmax(logits * model.has_labels), logits, model=model)

    def to_tensor(self, array: np.ndarray) -> torch.Tensor:
        """Copy `array` to the classifier's device."""
        return torch.tensor(array, device=self.device.name)

    def minimise(
        self, compute_loss: Callable[[], torch.Tensor], parameters: list[torch.Tensor]
    ) -> None:
        """Update `parameters` in place by `epochs` gradient steps on `compute_loss()`."""
        # The fused form, which takes one call a step, is for real floating-point numbers only.
        fused = all(parameter.is_floating_point() for parameter in parameters)
        optimiser = torch.optim.Adam(
            parameters, self.learning_rate, weight_decay=self.weight_decay, fused=fused
        )
        for _ in range(self.epochs):
            compute_loss().backward()
            optimiser.step()
            optimiser.zero_grad()

    @contextmanager
    def seed_torch(self, rng: np.random.Generator) -> Iterator[None]:
        """Seed the global generator, which PyG's layers use, from `rng`. Restore it afterwards."""
        seed, device_type = int(rng.integers(2**63)), torch.device(self.device.name).type
        if device_type == "cpu":
            devices, manual_seed = range(0), torch.default_generator.manual_seed
        else:
            devices = range(getattr(torch, device_type).device_count())
            manual_seed = torch.manual_seed
        with torch.random.fork_rng(devices, device_type=device_type):
            manual_seed(seed)
            yield


@dataclass(kw_only=True)
class HiddenLayerClassifier(NeuralClassifier):
    """A built-in network with one hidden layer.

    Args:
        width: Of the hidden layer.
        dropout: Dropout probability.
    """

    width: int = 64
    dropout: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_integer("width", self.width, 1)
        validate_range("dropout", self.dropout, 0, 0.99)

    def compute_network_inputs(self) -> np.ndarray:
        """Return `compute_inputs`, rotated and scaled for Adam."""
        return INPUT_SCALE * rotate_columns(self.compute_inputs())
