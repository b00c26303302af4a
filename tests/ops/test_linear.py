import pytest
import torch
import torch.nn.functional as F

from imfa.ops.linear import linear


@pytest.mark.parametrize("shape", [(0, 9, 5), (3, 9, 5), (400, 130, 170), (20, 130, 5000)])
@pytest.mark.parametrize("biased", [False, True])
def test_every_route_is_a_linear_layer(shape, biased, monkeypatch):
    monkeypatch.setattr("imfa.ops.linear.CONVOLUTIONS_WIN", True)
    rows, inputs, outputs = shape
    x = torch.randn(inputs, rows, 2).permute(2, 1, 0).requires_grad_()
    layer = torch.nn.Linear(inputs, outputs, biased)
    grad, leaves = torch.randn(2, rows, outputs), [x, *layer.parameters()]
    ours, theirs = (function(x, layer.weight, layer.bias) for function in (linear, F.linear))
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, leaves, grad) for y in (ours, theirs)), atol=2e-4, rtol=0
    )
