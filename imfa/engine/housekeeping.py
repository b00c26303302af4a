"""What happens between training steps."""

import logging
import signal
import threading
from typing import Any

import torch
import torch.distributed as dist
from detectron2.engine import HookBase
from detectron2.utils import comm
from detectron2.utils.events import EventWriter, JSONWriter, TensorboardXWriter
from omegaconf import DictConfig

from imfa.engine.folder import RunFolder
from imfa.engine.progress import log_progress
from imfa.engine.validation import Validation
from imfa.evaluation.coco import Metrics

logger = logging.getLogger(__name__)

TERMINATED = 128 + signal.SIGTERM  # the exit status


class Housekeeping(HookBase):
    """Logs, saves and evaluates, each at its period and after the last step.

    SIGTERM saves at the end of the step, and exits. Saving precedes every evaluation, so during
    one it exits at once.
    """

    def __init__(self, settings: DictConfig, folder: RunFolder, validation: Validation) -> None:
        self.settings, self.folder, self.validation = settings, folder, validation
        self.window = settings.log_period or 20
        self.results: dict[str, Metrics] = {}
        self.writers: list[EventWriter] = []
        self.terminated = self.evaluating = False
        self.handler: Any = None

    def before_train(self) -> None:
        start = self.trainer.start_iter
        if threading.current_thread() is threading.main_thread():
            self.handler = signal.signal(signal.SIGTERM, self._terminate)
        if comm.is_main_process():
            self.folder.trim_metrics(start)
            self.writers = [
                JSONWriter(str(self.folder.metrics), self.window),
                TensorboardXWriter(str(self.folder.path), self.window, purge_step=start or None),
            ]
        # The run may have been stopped between this checkpoint and its evaluation.
        if start and self._due(start, self.settings.eval_period):
            self._evaluate(start)

    def after_step(self) -> None:
        done, stopping = self.trainer.iter + 1, self._any_terminated()
        logging_now = self._due(done, self.settings.log_period)
        evaluating = self._due(done, self.settings.eval_period)
        if stopping or evaluating or self._due(done, self.settings.checkpointer.period):
            if comm.is_main_process():
                final, keep = done == self.trainer.max_iter, self.settings.checkpointer.max_to_keep
                self.folder.save(self.trainer.product, self.trainer.state_dict(), final, keep)
            comm.synchronize()
            stopping = self._any_terminated()
        if logging_now:
            log_progress(self.trainer.storage, self.trainer.max_iter, self.window)
        if evaluating and not stopping:
            self._evaluate(done)
            for task, metrics in self.results.items():
                known = {f"{task}/{name}": v for name, v in metrics.items() if v is not None}
                self.trainer.storage.put_scalars(**known, smoothing_hint=False)
        if logging_now or evaluating:
            for writer in self.writers:
                writer.write()
        if stopping:
            logger.info(f"Terminated, and saved after iteration {done}. Go on with --resume")
            raise SystemExit(TERMINATED)

    def after_train(self) -> None:
        if self.handler is not None:
            signal.signal(signal.SIGTERM, self.handler)
        for writer in self.writers:
            writer.close()

    def _due(self, done: int, period: int | None) -> bool:
        return done == self.trainer.max_iter or bool(period and done % period == 0)

    def _evaluate(self, done: int) -> None:
        self.evaluating = True
        self.results = self.validation(self.trainer.product)
        self.evaluating = False
        scores = [ap for task in self.results.values() if (ap := task.get("AP")) is not None]
        if scores and self.folder.keep_best(self.trainer.product, done, sum(scores) / len(scores)):
            logger.info(f"That is the best so far, and is kept as {self.folder.best}")

    def _terminate(self, *_: Any) -> None:
        self.terminated = True
        if self.evaluating:
            raise SystemExit(TERMINATED)

    def _any_terminated(self) -> bool:
        if comm.get_world_size() == 1:
            return self.terminated
        flag = torch.tensor(int(self.terminated), device=self.trainer.device)
        dist.all_reduce(flag)
        return bool(flag)
