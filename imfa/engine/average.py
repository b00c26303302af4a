"""An exponential moving average of a model's weights."""

import copy

import torch
from torch.optim.swa_utils import get_ema_multi_avg_fn

from imfa.errors import UserError
from imfa.modeling import Model


class WeightAverage:
    """The decay grows to `decay`, so that a short run's average forgets where it started."""

    def __init__(self, model: Model, decay: float) -> None:
        if not isinstance(decay, float) or not 0 < decay < 1:
            raise UserError(f"train.ema must be None, or between 0 and 1 like 0.999, got {decay!r}")
        self.source, self.decay = model, decay
        self.model = copy.deepcopy(model).requires_grad_(False)

    @torch.no_grad()
    def update(self, iteration: int) -> None:
        averages, values = [], []
        pairs = zip(*(x.state_dict().values() for x in (self.model, self.source)), strict=True)
        for average, value in pairs:
            if value.is_floating_point():
                averages.append(average)
                values.append(value)
        decay = min(self.decay, (1 + iteration) / (10 + iteration))
        get_ema_multi_avg_fn(decay)(averages, values, iteration)
