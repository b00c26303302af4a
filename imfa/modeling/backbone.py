"""Convolutional and windowed backbones from timm."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import timm
import torch
from timm.layers import PatchEmbed, freeze_batch_norm_2d
from torch import Tensor, nn

from imfa.errors import UserError
from imfa.modeling.folding import fold_resnet
from imfa.modeling.layers import adopt_layers

LEVELS = 4  # C2 to C5

# timm's ways of saying that the input's size is not fixed; each model gets those it knows.
ANY_SIZE: dict[str, Any] = {
    "strict_img_size": False,
    "always_partition": True,
    "dynamic_img_size": True,
}


def _family(name: str) -> list[type]:
    """The classes of whole networks in the file of timm's that defines this model."""
    if not timm.is_model(name):
        raise UserError(f"timm has no backbone {name!r}; see timm.list_models()")
    file = inspect.getmodule(timm.models.model_entrypoint(name))
    return [kind for kind in vars(file).values() if hasattr(kind, "forward_features")]


def _create(name: str, options: Mapping[str, Any], pretrained: bool = False) -> Any:
    known = {key for kind in _family(name) for key in inspect.signature(kind).parameters}
    options = {key: value for key, value in ANY_SIZE.items() if key in known} | dict(options)
    try:
        model = timm.create_model(name, pretrained, features_only=True, **options)
    except (OSError, RuntimeError, TypeError) as error:
        remedy = "Check model.backbone.name and model.backbone.options"
        if pretrained:
            remedy = (
                "Give its weights as train.init_checkpoint, or set model.backbone.pretrained=False"
            )
        raise UserError(f"timm cannot make {name}: {error}. {remedy}") from error
    for module in model.modules():
        if isinstance(module, PatchEmbed):
            module.dynamic_img_pad = True  # type: ignore[misc]  # final only for TorchScript
    return model


def feature_channels(name: str, options: Mapping[str, Any]) -> list[int]:
    """The channels of each map that such a `TimmBackbone` returns."""
    return _create(name, options).feature_info.channels()[-LEVELS:]


class TimmBackbone(nn.Module):
    """Returns the last four feature maps, or as many as there are, finest first.

    Args:
        name: any of timm's models that has `features_only`.
        options: for its constructor. `output_stride=16` makes a ResNet's DC5 variant.
        pretrained: whether training that has no checkpoint starts from timm's weights. BatchNorm
            is then frozen, and so are the modules named in `frozen`.
    """

    def __init__(
        self, name: str, options: Mapping[str, Any], pretrained: bool, frozen: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.name, self.options, self.pretrained = name, dict(options), pretrained
        self.body = _create(name, options)
        self.channels_last = getattr(self.body, "output_fmt", None) == "NHWC"
        if pretrained:
            freeze_batch_norm_2d(self.body)
            if timm.models.is_model_in_modules(name, ["resnet"]):
                fold_resnet(self.body)
            for part, module in self.body.named_children():
                if part in frozen:
                    module.requires_grad_(False)
        adopt_layers(self.body)
        self.body.to(memory_format=torch.channels_last)

    def load_pretrained(self) -> None:
        if self.pretrained:
            source = _create(self.name, self.options, pretrained=True)
            self.body.load_state_dict(freeze_batch_norm_2d(source).state_dict())

    def forward(self, images: Tensor) -> list[Tensor]:
        try:
            maps = self.body(images)[-LEVELS:]
        except AssertionError as error:  # how timm's fixed-window models refuse a size
            raise UserError(
                f"{self.name} cannot take {list(images.shape[2:])} pixels: {error}"
            ) from None
        return [level.permute(0, 3, 1, 2) for level in maps] if self.channels_last else maps
