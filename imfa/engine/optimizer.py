"""AdamW with a learning-rate factor and a weight decay for each parameter."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import nn

from imfa.checkpoints.fitting import within

RateRule = Callable[[str], float]  # from a parameter's name to a factor on the learning rate


class ModuleRate:
    def __init__(self, module: str, factor: float) -> None:
        self.module, self.factor = module, factor

    def __call__(self, name: str) -> float:
        return self.factor if within(name, [self.module]) else 1.0


class LayerDecay:
    """Block i of `module`'s `depth` gets rate^(depth - i), and the `stem` rate^(depth + 1)."""

    def __init__(self, module: str, depth: int, rate: float, stem: Sequence[str]) -> None:
        self.module, self.depth, self.rate, self.stem = module, depth, rate, list(stem)

    def __call__(self, name: str) -> float:
        if block := re.match(rf"{re.escape(self.module)}\.blocks\.(\d+)\.", name):
            return self.rate ** (self.depth - int(block[1]))
        return self.rate ** (self.depth + 1) if within(name, self.stem) else 1.0


def adamw(
    model: nn.Module,
    lr: float,
    weight_decay: float,
    rates: Sequence[RateRule],
    decay_vectors: bool,
    betas: Sequence[float] = (0.9, 0.999),
) -> torch.optim.AdamW:
    """`decay_vectors` says whether 1-D tensors, class tokens and position tables decay too."""
    if lr < 0 or weight_decay < 0:
        raise ValueError("lr and weight_decay must not be negative")
    groups = defaultdict(list)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            vector = parameter.ndim == 1 or name.endswith(("cls_token", "pos_embed"))
            decay = weight_decay if decay_vectors or not vector else 0.0
            groups[math.prod(rule(name) for rule in rates), decay].append(parameter)
    return torch.optim.AdamW(
        [
            {"params": parameters, "lr": lr * factor, "weight_decay": decay}
            for (factor, decay), parameters in groups.items()
        ],
        betas=(betas[0], betas[1]),
        fused=not next(model.parameters()).is_meta,
    )
