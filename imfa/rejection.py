"""Fitting early rejection to a trained imTED, and choosing its threshold."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import LazyCall as L
from detectron2.modeling import detector_postprocess
from detectron2.structures import Instances
from omegaconf import DictConfig
from torch import Tensor
from tqdm import tqdm

from imfa.benchmark import measure
from imfa.benchmark.tradeoff import Point, report
from imfa.checkpoints import read_checkpoint, write_checkpoint
from imfa.config import build, save_config
from imfa.data import Dataset
from imfa.data.subsets import fraction_of
from imfa.devices import choose_device, hardware
from imfa.engine.datasets import load_split
from imfa.engine.folder import RunFolder
from imfa.engine.models import trained_model
from imfa.errors import UserError
from imfa.modeling import DecoderHead, Rcnn, Screen, ScreenedHeads

# Of the RoIs, to keep.
SHARES = (1, 0.7, 0.5, 0.4, 0.3, 0.25, 0.2, 0.17, 0.15, 0.13, 0.11, 0.09, 0.07, 0.05, 0.03)
STEPS, BATCH = 2000, 1024
TIMED_IMAGES = 3


class Trace(NamedTuple):
    """One image through the whole decoder."""

    sample: dict[str, Any]  # without its pixels
    proposals: Instances
    clues: Tensor
    logits: Tensor
    deltas: Tensor


def fit_rejection(
    config: DictConfig, checkpoint: str, output: Path, budget: float, after: int, images: int
) -> None:
    """Fits on up to `images` of `data.train`, without their labels. Then takes the highest
    threshold up to which as many of `data.val` lose no more than `budget` points of box AP."""
    folder = RunFolder(str(output))
    if folder.weights():
        raise UserError(f"{output} already holds checkpoints; give another --output")
    if budget < 0 or images < 1:
        raise UserError("--budget must not be negative, and --images must be at least 1")
    device = choose_device(config.train.device)
    model = _screened(config, checkpoint, after).to(device).eval()
    train, val = (_some_images(config, split, images) for split in ("train", "val"))
    evaluator = build(config.dataloader.evaluator, dataset=val)
    folder.create()

    screen = model.roi_heads.screen
    examples = [(x.clues, _worth(x.logits)) for x in _traces(config, model, train, "fitting")]
    clues, worth = map(torch.cat, zip(*examples, strict=True))
    _fit(screen, clues, worth, config.train.seed)
    with torch.no_grad():
        traces = list(_traces(config, model, val, "measuring"))
        guesses = [screen(trace.clues).sigmoid() for trace in traces]
        # The timed images get thresholds of their own, at which they keep the same shares.
        rest, head_times = _times(config, model, val, _thresholds(guesses[:TIMED_IMAGES]))
        points = []
        for threshold, seconds in zip(_thresholds(guesses), head_times, strict=True):
            passed = [guess >= threshold for guess in guesses]
            ap = _ap(model, evaluator, traces, passed)
            kept = torch.cat(passed).float().mean().item()
            points.append(Point(threshold, kept, ap, 1e3 * seconds, 1e3 * (rest + seconds)))
    *_, chosen = itertools.takewhile(lambda point: point.ap >= points[0].ap - budget, points)

    config.model.roi_heads.screen.threshold = chosen.threshold
    config.train.update(output_dir=str(output), init_checkpoint=str(folder.final))
    save_config(config, folder.config)
    write_checkpoint(folder.final, model, {})
    report(points, chosen, hardware(device), output)


def _screened(config: DictConfig, source: str, after: int) -> Rcnn:
    """Also changes the config to describe it."""
    checkpoint = read_checkpoint(source)
    exact = trained_model(config, checkpoint)
    if not isinstance(exact, Rcnn) or not isinstance(exact.roi_heads.box_head, DecoderHead):
        raise UserError("early rejection is for imTED detectors whose box head is MAE's decoder")
    torch.manual_seed(config.train.seed)
    config.model.roi_heads._target_ = ScreenedHeads
    config.model.roi_heads.screen = L(Screen)(
        width="${dims.decoder.width}", after=after, threshold=0.0
    )
    model = build(config.model)
    model.load_state_dict(exact.state_dict(), strict=False)
    return model


def _some_images(config: DictConfig, split: str, count: int) -> Dataset:
    boxes_only = config.copy()
    boxes_only.data[split].masks = False
    dataset = load_split(boxes_only, split)
    share = min(1, count / len(dataset.records))
    return dataset._replace(records=fraction_of(dataset.records, share, config.train.seed))


def _propose(model: Rcnn, sample: dict[str, Any]) -> tuple[dict[str, Tensor], list[Instances]]:
    images = model.batcher([sample["image"]])
    features = model.backbone(images.tensor)
    return features, model.proposal_generator(images, features)[0]


def _samples(config: DictConfig, dataset: Dataset) -> Iterator[dict[str, Any]]:
    return itertools.chain.from_iterable(build(config.dataloader.test, dataset=dataset))


@torch.no_grad()
def _traces(config: DictConfig, model: Rcnn, dataset: Dataset, task: str) -> Iterator[Trace]:
    heads = model.roi_heads
    for sample in tqdm(_samples(config, dataset), task, len(dataset.records), disable=None):
        features, (proposals,) = _propose(model, sample)
        tokens = heads.box_head.begin(heads.pool(features, [proposals]), heads.screen.after)
        clues = heads.screen.clues(tokens, proposals.objectness_logits)
        vectors = heads.box_head.finish(tokens, heads.screen.after)
        yield Trace(sample | {"image": None}, proposals, clues, *heads.box_predictor(vectors))


def _worth(logits: Tensor) -> Tensor:
    """What the screen learns to guess: the whole decoder's best score for any class."""
    return logits.softmax(1)[:, :-1].amax(1)


def _fit(screen: Screen, clues: Tensor, worth: Tensor, seed: int) -> None:
    optimizer = torch.optim.AdamW(screen.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=STEPS)
    draws = torch.randint(len(clues), (STEPS, BATCH), generator=torch.manual_seed(seed))
    screen.train()
    for rows in draws.to(clues.device):
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(screen(clues[rows]), worth[rows]).backward()
        optimizer.step()
        schedule.step()
    screen.eval()


def _thresholds(guesses: list[Tensor]) -> list[float]:
    """Those that keep each of SHARES."""
    ranked = torch.cat(guesses).sort(descending=True).values
    return [0.0, *(float(ranked[int(share * len(ranked))]) for share in SHARES[1:])]


def _ap(model: Rcnn, evaluator: Any, traces: list[Trace], kept: list[Tensor]) -> float:
    """RoIs are decoded apart from each other, so dropping some leaves the others' outputs."""
    detections = []
    for (sample, proposals, _, logits, deltas), passed in zip(traces, kept, strict=True):
        outputs = logits[passed], deltas[passed]
        (found,), _ = model.roi_heads.box_predictor.inference(outputs, [proposals[passed]])
        found = detector_postprocess(found, sample["height"], sample["width"])
        detections += evaluator.encode(sample, found)
    if not (ap := evaluator.evaluate(detections)[1]["bbox"]["AP"]) and torch.cat(kept).all():
        raise UserError("the detector scores no AP on data.val, so no threshold can be chosen")
    return ap


def _times(
    config: DictConfig, model: Rcnn, dataset: Dataset, thresholds: list[float]
) -> tuple[float, list[float]]:
    """Seconds for an image up to the box head, and in it at each threshold."""
    samples = list(itertools.islice(_samples(config, dataset), TIMED_IMAGES))
    inputs, heads = [_propose(model, sample) for sample in samples], model.roi_heads

    def box_head(threshold: float) -> measure.Job:
        def job() -> None:
            heads.screen.threshold = threshold
            for features, proposals in inputs:
                heads._forward_box(features, proposals)

        return job

    jobs = {"rest": lambda: [_propose(model, sample) for sample in samples]}
    ways = {str(index): box_head(threshold) for index, threshold in enumerate(thresholds)}
    times = measure.seconds(jobs | ways, model.batcher.mean.device, 1.0)
    rest, *in_head = (seconds / len(samples) for seconds in times.values())
    return rest, in_head
