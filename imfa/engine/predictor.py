"""From a picture to detections in one call."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
import torch
from detectron2.structures import Boxes, BoxMode, Instances
from omegaconf import DictConfig
from PIL import Image

from imfa.checkpoints import read_checkpoint
from imfa.config import build, load_config
from imfa.data.images import read_image, rgb_pixels
from imfa.data.pose import joints_in_image
from imfa.devices import choose_device
from imfa.engine import precision
from imfa.engine.models import compiled, trained_model
from imfa.errors import UserError
from imfa.modeling import Detr, Prtr, Rcnn, Sampler
from imfa.modeling.detr.values import Samples

Picture = str | Path | np.ndarray | Image.Image  # a file, or RGB uint8 [H, W, 3]

COCO_DETECTOR = "detr_r50", "hf://facebook/detr-resnet-50"
PERSON_THRESHOLD = 0.9  # DETR's scores crowd near 1


class Predictor:
    """Resizes as the config's evaluation does. The first arguments are `imfa.load_model`'s.

    Args:
        threshold: the lowest score to keep.
        detector: finds the people for a pose model, or if it has no class "person", whatever it
            finds. "coco" is the COCO-trained DETR, and with None each picture is one person.
    """

    def __init__(
        self,
        config: str | Path | DictConfig,
        checkpoint: str | Path,
        overrides: Sequence[str] = (),
        *,
        threshold: float = 0.0,
        detector: "Predictor | Literal['coco'] | None" = "coco",
    ) -> None:
        if checkpoint is None:
            raise UserError("there are no weights to predict with: set train.init_checkpoint")
        if not 0 <= threshold <= 1:
            raise UserError(f"the threshold must be a score from 0 to 1, got {threshold}")
        settings = load_config(config, overrides)
        self.mapper, self.exif = build(settings.dataloader.test.mapper), settings.data.exif
        device = choose_device(settings.train.device)
        model = trained_model(settings, read_checkpoint(checkpoint)).to(device).eval()
        self.model, self.threshold = compiled(model, settings.train.compile), threshold
        self.batch_size = 8 if device.type == "cuda" else 1  # one picture already fills a CPU
        self.autocast = precision.autocast(settings.train.amp, device, training=False)
        self.class_names: list[str] = model.class_names
        self.joint_names: list[str] = []
        self.detector: Predictor | None = None
        if isinstance(model, Rcnn):  # which then makes no masks for what would be dropped
            last = model.roi_heads.box_predictor
            last.test_score_thresh = max(last.test_score_thresh, threshold - 1e-6)
        if isinstance(model, Prtr):
            if isinstance(detector, str):
                place = [f"train.device={device}"]
                detector = Predictor(*COCO_DETECTOR, place, threshold=PERSON_THRESHOLD)
            self.detector, self.batch_size = detector, settings.dataloader.test.batch_size
            self.joint_names = model.class_names
            self.class_names = detector.class_names if detector else ["person"]

    @overload
    def __call__(self, pictures: Picture) -> Instances: ...

    @overload
    def __call__(self, pictures: list[Picture]) -> list[Instances]: ...

    def __call__(self, pictures: Picture | list[Picture]) -> Instances | list[Instances]:
        """Detections on the CPU, in the picture's pixels. `class_names` names `pred_classes`, and
        `joint_names` the rows (x, y, score) of any `pred_keypoints`."""
        if isinstance(pictures, list | tuple):
            return list(self.stream(pictures))
        return next(self.stream([pictures]))

    def stream(self, pictures: Iterable[Picture]) -> Iterator[Instances]:
        """Each picture's detections in turn, with no more than a batch in memory."""
        arrays = map(self.read, pictures)
        if self.joint_names:
            yield from map(self._poses, arrays)
            return
        for found in self._run(self.mapper.prepare(pixels)[0] for pixels in arrays):
            kept = found.scores >= self.threshold
            yield found if kept.all() else found[kept]

    def read(self, picture: Picture) -> np.ndarray:
        """The pixels that the detections refer to."""
        if isinstance(picture, str | Path):
            return read_image(picture, self.exif)
        if isinstance(picture, Image.Image):
            return rgb_pixels(picture, self.exif)
        pixels = np.asarray(picture)
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
            raise UserError(
                f"a picture must be RGB uint8 [H, W, 3], got {pixels.dtype} {list(pixels.shape)}"
            )
        return pixels

    @torch.no_grad()
    def samples(self, picture: Picture) -> list[Samples]:
        """Where IMFA sampled, for each stage that did, on the CPU."""
        sampling = any(isinstance(part, Sampler) for part in self.model.modules())
        if not (sampling and isinstance(self.model, Detr)):
            raise UserError("this model samples no keypoints; the *_imfa detectors do")
        sample, _ = self.mapper.prepare(self.read(picture))
        with self.autocast:
            stages = self.model.stages(self.model.batcher([sample["image"]]))
        return [Samples(*(x.cpu() for x in stage.samples)) for stage in stages if stage.samples]

    def _run(self, inputs: Iterable[dict[str, Any]]) -> Iterator[Instances]:
        """Neighbours of one size are batched. Padding would change the results."""
        for _, alike in itertools.groupby(inputs, lambda sample: sample["image"].shape):
            while batch := list(itertools.islice(alike, self.batch_size)):
                with self.autocast:
                    outputs = self.model(batch)
                yield from (output["instances"].to("cpu") for output in outputs)

    def _poses(self, pixels: np.ndarray) -> Instances:
        height, width = size = pixels.shape[:2]
        if self.detector is None:
            people = Instances(size, pred_boxes=Boxes(torch.tensor([[0, 0, width, height]])))
            people.scores, people.pred_classes = torch.ones(1), torch.zeros(1, dtype=torch.int64)
        else:
            people = self.detector(pixels)
            people = people[people.scores >= self.threshold]
            if "person" in self.class_names:
                people = people[people.pred_classes == self.class_names.index("person")]
        picture = Image.fromarray(pixels)
        boxes = BoxMode.convert(people.pred_boxes.tensor, BoxMode.XYXY_ABS, BoxMode.XYWH_ABS)
        crops = [self.mapper.crop(picture, box) for box in boxes.tolist()]
        joints = np.array(list(map(joints_in_image, crops, self._run(crops))), np.float32)
        people.pred_keypoints = torch.from_numpy(joints).view(len(crops), len(self.joint_names), 3)
        return people
