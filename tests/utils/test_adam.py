import numpy as np
import pytest
import torch

from alenv import Adam, Device, to_numpy


@pytest.mark.parametrize("device", ["cpu", "cpu:0"])
@pytest.mark.parametrize("weight_decay", [0, 0.3])
def test_steps_equal_those_of_pytorch(device, weight_decay):
    rng, put = np.random.default_rng(0), Device(device).put
    initial = rng.normal(size=(3, 4))
    expected, actual = torch.tensor(initial), put(initial.copy(), "float64")
    reference = torch.optim.Adam([expected], 0.05, weight_decay=weight_decay)
    optimiser = Adam(actual, 0.05, weight_decay)
    # The columns' gradients range from below epsilon to above 1.
    for gradient in rng.normal(size=(20, 3, 4)) * [0, 1e-9, 1e-3, 10]:
        expected.grad = torch.tensor(gradient)
        reference.step()
        optimiser.step(put(gradient, "float64"))
    np.testing.assert_allclose(to_numpy(actual), expected, atol=1e-10)
