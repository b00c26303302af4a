"""Running a model over the validation set."""

import logging
import time

import torch
import torch.distributed as dist
from detectron2.evaluation import inference_context
from detectron2.utils import comm
from omegaconf import DictConfig

from imfa.config import build
from imfa.data import Dataset
from imfa.engine import precision
from imfa.engine.folder import RunFolder
from imfa.engine.progress import duration
from imfa.evaluation.coco import Evaluator, Metrics
from imfa.files import write_json
from imfa.modeling import Model

logger = logging.getLogger(__name__)

HEADLINE = (
    "AP",
    "AP50",
    "AP75",
    "APs",
    "APm",
    "APl",
    "AP-base",
    "AP-novel",
    "mAP",
    "CorLoc",
    "accuracy",
)
REPORT_SECONDS = 30


class Validation:
    """Checks its data and classes when it is made, which is before any training."""

    def __init__(self, config: DictConfig, dataset: Dataset, device: torch.device) -> None:
        self.loader = build(config.dataloader.test, dataset=dataset)
        self.evaluator: Evaluator = build(config.dataloader.evaluator, dataset=dataset)
        self.autocast = precision.autocast(config.train.amp, device, training=False)
        self.folder = RunFolder(config.train.output_dir)

    def __call__(self, model: Model) -> dict[str, Metrics]:
        """Writes the detections and the metrics. Only the first process gets the latter."""
        if comm.get_world_size() > 1:  # on a CPU, each process has its own BatchNorm statistics
            for buffer in model.buffers():
                dist.broadcast(buffer, 0)
        detections = []
        began = reported = time.perf_counter()
        with inference_context(model), torch.no_grad():
            for done, batch in enumerate(self.loader, 1):
                with self.autocast:
                    outputs = model(batch)
                for sample, output in zip(batch, outputs, strict=True):
                    detections += self.evaluator.encode(sample, output["instances"])
                if (now := time.perf_counter()) - reported > REPORT_SECONDS:
                    left, reported = (now - began) / done * (len(self.loader) - done), now
                    logger.info(f"evaluating {done}/{len(self.loader)}  eta {duration(left)}")
        shares = [detections] * comm.get_world_size()
        if len(shares) > 1:
            dist.all_gather_object(shares, detections)
        if not comm.is_main_process():
            return {}
        detections, results = self.evaluator.evaluate(
            [entry for share in shares for entry in share]
        )
        write_json(self.folder.path / self.evaluator.results_file, detections)
        write_json(self.folder.results, results, indent=1)
        for task, metrics in results.items():
            shown = [
                f"{name} {value:.1f}"
                for name in HEADLINE
                if (value := metrics.get(name)) is not None
            ]
            logger.info(f"{task}: {'  '.join(shown)}")
        return results
