"""Adam for networks so small that PyTorch's optimiser costs more than their arithmetic."""

from alenv.utils.arrays import Array, get_namespace

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8
"""The defaults of `torch.optim.Adam` (Kingma and Ba 2015)."""


class Adam:
    """The update of `torch.optim.Adam` for one NumPy array or tensor, given its gradient.

    Args:
        parameters: An array of any shape, which `step` updates in place.
        learning_rate: The step size.
        weight_decay: The factor of the L2 term that is added to each gradient.

    Attributes:
        moments: The moving averages of the gradient and its square, of shape
            `(2, *parameters.shape)`. Set it and `step_count` to resume an optimisation.
        step_count: The number of steps so far.
    """

    def __init__(self, parameters: Array, learning_rate: float, weight_decay: float = 0) -> None:
        self.parameters = parameters
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self._xp = xp = get_namespace(parameters)
        self.moments = xp.stack([xp.zeros_like(parameters)] * 2)
        self.step_count = 0

    def step(self, gradient: Array) -> None:
        """Update the parameters.

        Args:
            gradient: Of the loss, with the shape of the parameters. It is overwritten.
        """
        self.step_count += 1
        mean, mean_square = self.moments[0], self.moments[1]
        if self.weight_decay:
            gradient += self.weight_decay * self.parameters
        mean *= BETA_1
        mean += (1 - BETA_1) * gradient
        gradient *= gradient
        gradient *= 1 - BETA_2
        mean_square *= BETA_2
        mean_square += gradient
        # The bias corrections are folded into scalars, which saves two passes over the arrays.
        correction = (1 - BETA_2**self.step_count) ** 0.5
        denominator = self._xp.sqrt(mean_square)
        denominator += EPSILON * correction
        update = mean / denominator
        update *= self.learning_rate * correction / (1 - BETA_1**self.step_count)
        self.parameters -= update
