"""What the engine asks of every model."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from detectron2.structures import Instances
from torch import Tensor, nn

from imfa.modeling.classes import ClassTable, class_names

Inputs = list[dict[str, Any]]
Outputs = dict[str, Tensor] | list[dict[str, Instances]]


class Addition(nn.Module):
    """A part that changes no output until it is trained, so a checkpoint may lack all of it."""


class Model(nn.Module):
    """Follows Detectron2's convention.

    The input is a list of {"image": RGB uint8 [3, H, W]}, with "instances" in training and
    optionally the "height" and "width" that results should have. The output is a dict of weighted
    losses in training, and otherwise a list of {"instances": Instances} with no gradients.
    """

    # When the classes change, these layers keep each row whose class, or background, stays ...
    CLASS_LAYERS: ClassVar[tuple[str, ...]] = ()
    # ... and these start afresh.
    RESET_LAYERS: ClassVar[tuple[str, ...]] = ()
    # Where each part of a pretrained network goes: "timm", or MAE's "encoder", "norm", "decoder".
    PRETRAINED_PARTS: ClassVar[Mapping[str, str]] = {}
    # The methods that `compile` takes, each without a graph break.
    COMPILED: ClassVar[tuple[str, ...]] = ()

    def __init__(self, classes: ClassTable) -> None:
        super().__init__()
        self.classes = list(classes)

    @property
    def class_names(self) -> list[str]:
        """The name of each class number in targets and results."""
        return class_names(self.classes)

    def forward(self, inputs: Inputs) -> Outputs:
        with torch.set_grad_enabled(self.training and torch.is_grad_enabled()):
            return self.process(inputs)

    def process(self, inputs: Inputs) -> Outputs:
        raise NotImplementedError

    def split(self, inputs: Inputs, parts: int) -> list[Inputs]:
        """A training batch in parts, whose losses, weighted by their sizes, stand for its own."""
        return [inputs[start::parts] for start in range(min(parts, len(inputs)))]

    def compile(self, *arguments: Any, **options: Any) -> None:
        """`torch.compile`s, in place, the parts that are tensors in and tensors out."""
        for name in self.COMPILED:
            owner, _, method = name.rpartition(".")
            module = self.get_submodule(owner)
            setattr(module, method, torch.compile(getattr(module, method), *arguments, **options))

    def start_without_checkpoint(self) -> None:
        """Called before training that has no checkpoint to start from."""
