"""Dense algebra written once for NumPy on the CPU and for PyTorch on any other device."""

from dataclasses import dataclass
from types import ModuleType

import numpy as np

from alenv.utils import defaults
from alenv.utils.arrays import Array, is_tensor, to_numpy
from alenv.utils.errors import InputError


@dataclass(frozen=True)
class Device:
    """Where dense algebra runs.

    Args:
        name: "cpu" computes in NumPy; any other PyTorch device name ("cuda", "cpu:0") in PyTorch.

    Raises:
        InputError: PyTorch cannot allocate on the device.
    """

    name: str = defaults.DEVICE

    def __post_init__(self) -> None:
        if self.name == "cpu":
            return
        try:
            self.xp.zeros(1, device=self.name)
        except (RuntimeError, AssertionError, ImportError, TypeError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"Cannot use the device {self.name!r} ({reason}). Try cpu.") from None

    @property
    def xp(self) -> ModuleType:
        """The array library: `numpy` or `torch`."""
        if self.name == "cpu":
            return np
        import torch

        return torch

    def put(self, array: Array, dtype: str | None = "float32") -> Array:
        """Move an array to this device.

        Args:
            array: A NumPy array, a number, or a tensor if this is a PyTorch device.
            dtype: The name of the result's type. None keeps that of `array`.

        Returns:
            A NumPy array for "cpu", else a tensor.
        """
        if self.name == "cpu":
            return np.asarray(array, dtype=dtype)
        if is_tensor(array):
            return array.to(self.name, dtype and getattr(self.xp, dtype))
        return self.xp.from_numpy(np.array(array, dtype=dtype, order="C")).to(self.name)

    def get(self, array: Array) -> np.ndarray:
        """Return `array` as a NumPy array on the host."""
        return to_numpy(array)
