import random

import pytest
import torch
import torch.nn.functional as F

from imfa.ops.convolution import winograd


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float64, 1e-13)])
def test_winograd_matches_the_direct_convolution(seed, dtype, tolerance):
    rng = random.Random(seed)
    inputs, outputs = rng.choices([32, 64, 96], k=2)
    size = rng.choices([1, 3, 4, 14, 45], k=2)
    x = torch.randn(rng.randint(1, 3), inputs, *size, dtype=dtype)
    weight, bias = (
        torch.randn(outputs, inputs, 3, 3, dtype=dtype),
        torch.randn(outputs, dtype=dtype),
    )
    expected = F.conv2d(x.double(), weight.double(), bias.double(), padding=1)
    for relu in (False, True):
        error = winograd(x, weight, bias, relu) - (expected.relu() if relu else expected)
        assert error.abs().max() < tolerance * expected.abs().max()


@pytest.mark.parametrize("relu", [False, True])
def test_gradients_match_pytorchs(relu):
    shapes = (2, 32, 9, 6), (64, 32, 3, 3), (64,)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    direct = F.conv2d(*inputs, padding=1)
    results = winograd(*inputs, relu), direct.relu() if relu else direct
    grad = torch.randn_like(direct)
    torch.testing.assert_close(*(torch.autograd.grad(out, inputs, grad) for out in results))
