"""The policy: one network that scores every node from its inputs.

    logit_i = (log reduction_i + f(x_i)) / temperature

f has one hidden layer and starts at zero, so the untrained greedy policy is the variance rule.
"""

import numpy as np
import torch
from torch import Tensor, nn

from .inputs import INPUT_COUNT

CPU_BLOCK_ROWS = 2048
"""For so many nodes, the hidden layer stays in the processor's cache."""


def initialise_weights(width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return the parameters of an untrained `PolicyNetwork`."""
    return {
        "hidden": rng.normal(0, INPUT_COUNT**-0.5, (width, INPUT_COUNT)).astype(np.float32),
        "bias": rng.normal(0, 0.5, width).astype(np.float32),
        "head": np.zeros(width, np.float32),
        "linear": np.zeros(INPUT_COUNT, np.float32),
    }


class PolicyNetwork(nn.Module):
    """Maps inputs of shape (..., INPUT_COUNT) to logits of shape (...)."""

    def __init__(self, weights: dict[str, np.ndarray], temperature: float, device: str) -> None:
        super().__init__()
        self.device, self.temperature = torch.device(device), temperature
        self.weights = nn.ParameterDict(
            {name: torch.tensor(array, device=device) for name, array in weights.items()}
        )

    def forward(self, inputs: Tensor) -> Tensor:
        weights, rows = self.weights, inputs.reshape(-1, INPUT_COUNT)
        hidden, bias = weights["hidden"].T, weights["bias"]
        # Adam moves all head weights at one rate, so their sum is scaled to the width.
        head = weights["head"] / len(bias) ** 0.5
        blocks = rows.split(CPU_BLOCK_ROWS) if rows.is_cpu else [rows]
        outputs = torch.cat([torch.addmm(bias, block, hidden).tanh_() @ head for block in blocks])
        logits = (rows[:, 0] + outputs + rows @ weights["linear"]) / self.temperature
        return logits.reshape(inputs.shape[:-1])
