"""From a picture to detections in one call."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from detectron2.structures import Instances
from omegaconf import DictConfig

from imfa.checkpoints import read_checkpoint
from imfa.config import build, load_config
from imfa.data import DetectionMapper
from imfa.data.images import read_image
from imfa.devices import choose_device
from imfa.engine import precision
from imfa.engine.models import trained_model
from imfa.errors import UserError
from imfa.modeling import Detr
from imfa.modeling.detr.values import Samples

Picture = str | Path | np.ndarray  # a file, or RGB uint8 [H, W, 3]


class Predictor:
    """Resizes as the config's evaluation does. Arguments are those of `imfa.load_model`."""

    def __init__(
        self, config: str | Path | DictConfig, checkpoint: str | Path, overrides: Sequence[str] = ()
    ) -> None:
        settings = load_config(config, overrides)
        self.mapper = build(settings.dataloader.test.mapper)
        if not isinstance(self.mapper, DetectionMapper):
            raise UserError("pose models need person boxes: run them with train_net.py --eval-only")
        device = choose_device(settings.train.device)
        self.model = trained_model(settings, read_checkpoint(checkpoint)).to(device).eval()
        self.batch_size = 8 if device.type == "cuda" else 1  # one picture already fills a CPU
        self.class_names = self.model.class_names
        self.autocast = precision.autocast(settings.train.amp, device, training=False)

    @overload
    def __call__(self, pictures: Picture) -> Instances: ...

    @overload
    def __call__(self, pictures: list[Picture]) -> list[Instances]: ...

    def __call__(self, pictures: Picture | list[Picture]) -> Instances | list[Instances]:
        """Detections on the CPU, in the picture's pixels. `class_names` names `pred_classes`.

        In a list, neighbours of one size are batched. Padding would change the results.
        """
        if not isinstance(pictures, list | tuple):
            return self([pictures])[0]
        found = []
        for _, alike in itertools.groupby(map(self._input, pictures), lambda x: x["image"].shape):
            while batch := list(itertools.islice(alike, self.batch_size)):
                with self.autocast:
                    found += [output["instances"].to("cpu") for output in self.model(batch)]
        return found

    @torch.no_grad()
    def samples(self, picture: Picture) -> list[Samples]:
        """Where IMFA sampled, for each stage after the first, on the CPU."""
        if not isinstance(self.model, Detr) or not getattr(self.model.transformer, "sampler", None):
            raise UserError("this model samples no keypoints; those of the *_imfa configs do")
        with self.autocast:
            stages = self.model.stages(self.model.batcher([self._input(picture)["image"]]))
        return [Samples(*(x.cpu() for x in stage.samples)) for stage in stages if stage.samples]

    def _input(self, picture: Picture) -> dict[str, Any]:
        pixels = read_image(picture) if isinstance(picture, str | Path) else np.asarray(picture)
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
            raise UserError(
                f"a picture must be RGB uint8 [H, W, 3], got {pixels.dtype} {list(pixels.shape)}"
            )
        return self.mapper.prepare(pixels)[0]
