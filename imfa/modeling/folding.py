"""Fast paths for timm's ResNets with frozen BatchNorm. All work from the current weights."""

import itertools
from typing import Any

import torch
import torch.nn.functional as F
from timm.models.resnet import Bottleneck
from torch import Tensor, nn
from torchvision.ops import FrozenBatchNorm2d

from imfa.ops import fused_enabled
from imfa.ops.convolution import suits_winograd, winograd
from imfa.ops.linear import DILATION, reaches_onednn

RELU: tuple[Any, ...] = "relu", [], ""


class FoldedNorm(FrozenBatchNorm2d):
    """A frozen BatchNorm that the convolution before it has already applied."""

    def forward(self, x: Tensor) -> Tensor:
        return x if fused_enabled() else super().forward(x)


class FoldingConv(nn.Conv2d):
    """Scales its weights rather than its output, which saves two passes over each map."""

    norm: FoldedNorm

    def folded(self) -> tuple[Tensor, Tensor]:
        scale = self.norm.weight * (self.norm.running_var + self.norm.eps).rsqrt()
        shift = self.norm.bias - self.norm.running_mean * scale
        return self.weight * scale[:, None, None, None], shift

    def forward(self, x: Tensor) -> Tensor:
        if not fused_enabled():
            return super().forward(x)
        if self.kernel_size == (1, 1) and reaches_onednn(x):
            return F.conv2d(x, *self.folded(), self.stride, self.padding, DILATION, self.groups)
        if suits_winograd(self, x):
            return winograd(x, *self.folded())
        return self._conv_forward(x, *self.folded())

    def with_relu(self, x: Tensor) -> Tensor:
        """On a CPU, with no gradient."""
        if suits_winograd(self, x):
            return winograd(x, *self.folded(), relu=True)
        return torch.ops.mkldnn._convolution_pointwise(x, *self.onednn_arguments(), *RELU)

    def onednn_arguments(self) -> tuple[Any, ...]:
        return *self.folded(), self.padding, self.stride, self.dilation, self.groups


class InPlaceBottleneck(Bottleneck):
    """On a CPU with no gradients to take, each convolution applies its ReLU as it writes, and the
    last adds onto the shortcut. The block then maps no fresh pages for its widest output."""

    def forward(self, x: Tensor) -> Tensor:
        learning = torch.is_grad_enabled() and any(t.requires_grad for t in (x, *self.parameters()))
        if learning or not reaches_onednn(x) or torch.compiler.is_compiling():
            return super().forward(x)
        block: Any = self
        x = x.contiguous(memory_format=torch.channels_last)
        shortcut = x if self.downsample is None else self.downsample(x)
        x = block.conv2.with_relu(block.conv1.with_relu(x))
        return torch.ops.mkldnn._convolution_pointwise_.binary(
            shortcut, x, *block.conv3.onednn_arguments(), "add", None, *RELU
        )


def fold_resnet(resnet: nn.Module) -> None:
    """In timm's ResNets a norm is declared right after the convolution that feeds it."""
    for parent in list(resnet.modules()):
        for conv, norm in itertools.pairwise(parent.children()):
            if type(conv) is nn.Conv2d and conv.bias is None and type(norm) is FrozenBatchNorm2d:
                conv.__class__, norm.__class__ = FoldingConv, FoldedNorm
                conv.__dict__["norm"] = norm  # not a child: the parent stays its one owner
    for stage in resnet.children():
        for index, block in enumerate(stage.children()):
            # A stage's input is one of the backbone's outputs, and must not be written over.
            if type(block) is Bottleneck and (index or block.downsample) and _is_plain(block):
                block.__class__ = InPlaceBottleneck


def _is_plain(block: Bottleneck) -> bool:
    kinds = [type(part) for name, part in block.named_children() if name != "downsample"]
    wanted = [FoldingConv, FoldedNorm, nn.ReLU] * 3
    return [kind for kind in kinds if kind is not nn.Identity] == wanted
