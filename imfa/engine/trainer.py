"""The training step."""

import math
import time
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from detectron2.engine import TrainerBase
from detectron2.utils import comm
from omegaconf import DictConfig
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from imfa.config import build
from imfa.engine import precision
from imfa.engine.average import WeightAverage
from imfa.engine.models import compiled
from imfa.errors import UserError
from imfa.modeling import Model
from imfa.modeling.base import Inputs


class Trainer(TrainerBase):
    """A step depends only on the weights, the optimiser, the seed and the iteration."""

    def __init__(
        self, config: DictConfig, model: Model, device: torch.device, batches: Iterator[Inputs]
    ) -> None:
        super().__init__()
        self.settings, self.batches, self.device = config.train, batches, device
        if not isinstance(self.settings.accumulate, int) or self.settings.accumulate < 1:
            raise UserError(f"train.accumulate must be 1 or more, got {self.settings.accumulate!r}")
        self.bare = model.to(device).train()
        if comm.get_world_size() > 1 and device.type == "cuda":
            nn.SyncBatchNorm.convert_sync_batchnorm(model)
        self.average = WeightAverage(model, self.settings.ema) if self.settings.ema else None
        # A CUDA graph's gradients live in its own memory, where they cannot be accumulated.
        self.model: nn.Module = compiled(model, bool(self.settings.compile))
        if comm.get_world_size() > 1:
            self.model = DistributedDataParallel(model, broadcast_buffers=False)
        self.optimizer = build(config.optimizer, model=model)
        self.peak_rates = [group["lr"] for group in self.optimizer.param_groups]
        self.schedule = build(config.lr_multiplier)
        self.autocast = precision.autocast(config.train.amp, device, training=True)
        self.scaler = precision.grad_scaler(config.train.amp, device)

    @property
    def product(self) -> Model:
        """The weights that get evaluated and saved."""
        return self.average.model if self.average else self.bare

    def run_step(self) -> None:
        began = time.perf_counter()
        batch = next(self.batches)
        data_time = time.perf_counter() - began
        seeds = np.random.SeedSequence([self.settings.seed, self.iter, comm.get_rank()])
        torch.manual_seed(seeds.generate_state(1)[0])
        factor = self.schedule(self.iter, self.max_iter)
        for group, rate in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            group["lr"] = rate * factor

        self.optimizer.zero_grad()
        values = self.backward(batch)
        total = sum(values.values())
        if not math.isfinite(total):
            raise self._diverged(batch, str(values))
        if self.settings.clip_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip_norm, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if self.average:
            self.average.update(self.iter)

        elapsed = time.perf_counter() - began
        self.storage.put_scalars(total_loss=total, time=elapsed, data_time=data_time, **values)
        self.storage.put_scalar("lr", max(self.peak_rates) * factor, smoothing_hint=False)

    def backward(self, batch: Inputs) -> dict[str, float]:
        """Adds the gradients of the batch, a part at a time, and returns its losses."""
        parts, shares = self.bare.split(batch, self.settings.accumulate), []
        for part in parts:
            # Processes exchange their gradients after the last part only.
            local = isinstance(self.model, DistributedDataParallel) and part is not parts[-1]
            with self.model.no_sync() if local else nullcontext():  # type: ignore[operator]
                try:
                    with self.autocast:
                        losses = self.model(part)
                except FloatingPointError as error:
                    raise self._diverged(part, str(error)) from None
                terms = torch.stack(list(losses.values())) * (len(part) / len(batch))
                self.scaler.scale(terms.sum()).backward()
            shares.append(terms.detach())
        return dict(zip(losses, torch.stack(shares).sum(0).tolist(), strict=True))

    def _diverged(self, batch: list[dict[str, Any]], cause: str) -> UserError:
        images = [sample["image_id"] for sample in batch]
        return UserError(
            f"training diverged at iteration {self.iter}, on images {images}: {cause}."
            " Try a lower optimizer.lr"
        )

    def state_dict(self) -> dict[str, Any]:
        """Holds none of the optimiser's settings: a resumed run takes those from its config."""
        moments = self.optimizer.state_dict()["state"]
        names = self._names()
        return {
            "iteration": self.iter + 1,
            "optimizer": {names[index]: state for index, state in moments.items()},
            "scaler": self.scaler.state_dict(),
        } | ({"unaveraged": self.bare.state_dict()} if self.average else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "unaveraged" in state:
            self.bare.load_state_dict(state["unaveraged"])
        saved = state["optimizer"]
        moments = {index: saved[name] for index, name in enumerate(self._names()) if name in saved}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def _names(self) -> list[str]:
        names = {p: name for name, p in self.bare.named_parameters()}
        return [names[p] for group in self.optimizer.param_groups for p in group["params"]]
