"""The training step."""

import math
import time
from collections.abc import Iterator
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
from imfa.errors import UserError
from imfa.modeling import Model
from imfa.modeling.base import Inputs


class Trainer(TrainerBase):
    """A step depends only on the weights, the optimiser, the seed and the iteration."""

    def __init__(
        self, config: DictConfig, model: Model, device: torch.device, batches: Iterator[Inputs]
    ) -> None:
        super().__init__()
        self.settings, self.batches = config.train, batches
        self.model: nn.Module = model.to(device).train()
        if comm.get_world_size() > 1:
            if device.type == "cuda":
                nn.SyncBatchNorm.convert_sync_batchnorm(model)
            self.model = DistributedDataParallel(model, broadcast_buffers=False)
        self.optimizer = build(config.optimizer, model=model)
        self.peak_rates = [group["lr"] for group in self.optimizer.param_groups]
        self.schedule = build(config.lr_multiplier)
        self.autocast = precision.autocast(config.train.amp, device, training=True)
        self.scaler = precision.grad_scaler(config.train.amp, device)

    def run_step(self) -> None:
        began = time.perf_counter()
        batch = next(self.batches)
        data_time = time.perf_counter() - began
        seeds = np.random.SeedSequence([self.settings.seed, self.iter, comm.get_rank()])
        torch.manual_seed(seeds.generate_state(1)[0])
        factor = self.schedule(self.iter, self.max_iter)
        for group, rate in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            group["lr"] = rate * factor

        try:
            with self.autocast:
                losses = self.model(batch)
        except FloatingPointError as error:
            raise self._diverged(batch, str(error)) from None
        terms = torch.stack(list(losses.values()))
        self.optimizer.zero_grad()
        self.scaler.scale(terms.sum()).backward()
        values = dict(zip(losses, terms.tolist(), strict=True))
        total = sum(values.values())
        if not math.isfinite(total):
            raise self._diverged(batch, str(values))
        if self.settings.clip_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip_norm, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()

        elapsed = time.perf_counter() - began
        self.storage.put_scalars(total_loss=total, time=elapsed, data_time=data_time, **values)
        self.storage.put_scalar("lr", max(self.peak_rates) * factor, smoothing_hint=False)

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
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        saved = state["optimizer"]
        moments = {index: saved[name] for index, name in enumerate(self._names()) if name in saved}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def _names(self) -> list[str]:
        names = {p: name.removeprefix("module.") for name, p in self.model.named_parameters()}
        return [names[p] for group in self.optimizer.param_groups for p in group["params"]]
