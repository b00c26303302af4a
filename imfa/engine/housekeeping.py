"""What happens between training steps."""

from detectron2.engine import HookBase
from detectron2.utils import comm
from detectron2.utils.events import EventWriter, JSONWriter, TensorboardXWriter
from omegaconf import DictConfig

from imfa.engine.folder import RunFolder
from imfa.engine.progress import log_progress
from imfa.engine.validation import Validation
from imfa.evaluation.coco import Metrics
from imfa.modeling import Model


class Housekeeping(HookBase):
    """Logs, saves and evaluates, each at its period and after the last step."""

    def __init__(
        self, settings: DictConfig, model: Model, folder: RunFolder, validation: Validation
    ) -> None:
        self.settings, self.model, self.folder, self.validation = (
            settings,
            model,
            folder,
            validation,
        )
        self.window = settings.log_period or 20
        self.results: dict[str, Metrics] = {}
        self.writers: list[EventWriter] = []

    def before_train(self) -> None:
        if comm.is_main_process():
            window, start = self.window, self.trainer.start_iter
            self.folder.trim_metrics(start)
            self.writers = [
                JSONWriter(str(self.folder.metrics), window),
                TensorboardXWriter(str(self.folder.path), window, purge_step=start or None),
            ]

    def after_step(self) -> None:
        done = self.trainer.iter + 1
        final = done == self.trainer.max_iter

        def due(period: int | None) -> bool:
            return final or bool(period and done % period == 0)

        logging_now, evaluating = due(self.settings.log_period), due(self.settings.eval_period)
        if due(self.settings.checkpointer.period) and comm.is_main_process():
            keep = self.settings.checkpointer.max_to_keep
            self.folder.save(self.model, self.trainer.state_dict(), final, keep)
        if logging_now:
            log_progress(self.trainer.storage, self.trainer.max_iter, self.window)
        if evaluating:
            self.results = self.validation(self.model)
            for task, metrics in self.results.items():
                known = {f"{task}/{name}": v for name, v in metrics.items() if v is not None}
                self.trainer.storage.put_scalars(**known, smoothing_hint=False)
        if logging_now or evaluating:
            for writer in self.writers:
                writer.write()

    def after_train(self) -> None:
        for writer in self.writers:
            writer.close()
