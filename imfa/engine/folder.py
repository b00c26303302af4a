"""A run's output folder."""

import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from imfa.checkpoints import Checkpoint, read_checkpoint, write_checkpoint
from imfa.errors import UserError
from imfa.files import replacing
from imfa.modeling import Model

logger = logging.getLogger(__name__)


class RunFolder:
    def __init__(self, path: str) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.json"
        self.results = self.path / "results.json"
        self.class_counts = self.path / "class_counts.json"
        self.final = self.path / "model_final.pth"
        self.best = self.path / "model_best.pth"

    def create(self) -> None:
        self._refuse_strangers()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(
                f"cannot create train.output_dir {self.path}: {error.strerror}"
            ) from None

    def periodic(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.path.glob(f"model_{'[0-9]' * 7}.pth"))

    def checkpoints(self) -> list[Path]:
        return self.periodic() + [self.final] * self.final.exists()

    def weights(self) -> list[Path]:
        """The checkpoints, and the best weights, which cannot be resumed from."""
        return [self.best] * self.best.exists() + self.checkpoints()

    def holds(self, source: str | None) -> bool:
        own = map(Path.resolve, self.weights())
        return bool(source) and Path(str(source)).expanduser().resolve() in own

    def latest(self) -> Checkpoint | None:
        """The readable checkpoint that got furthest, or None if there are no checkpoints."""
        found = []
        for path in reversed(self.checkpoints()):
            try:
                found.append(read_checkpoint(path))
            except UserError as error:
                logger.warning(f"Skipping a checkpoint: {error}")
                continue
            if path != self.final:  # a finished run may have been extended since
                break
        if self.checkpoints() and not found:
            raise UserError(f"no checkpoint in {self.path} can be read")
        return max(found, key=lambda x: x.training.get("iteration", 0), default=None)

    def last_weights(self) -> Path:
        if len(self.checkpoints()) > 1 and (checkpoint := self.latest()):
            return Path(checkpoint.source)
        return self.weights()[-1]

    def _refuse_strangers(self) -> None:
        """A run's files have common names, and its config.yaml is written first."""
        if self.config.is_file() and b"_target_: imfa." in self.config.read_bytes():
            return
        for path in (self.config, self.metrics, self.results):
            if path.exists() and not self.weights():
                raise UserError(f"{path} is not imfa's and would be replaced; use another folder")

    def save(self, model: Model, training: dict[str, Any], final: bool, keep: int | None) -> None:
        iteration = training["iteration"]
        if not all(tensor.isfinite().all() for tensor in model.state_dict().values()):
            raise UserError(
                f"training diverged: the weights after iteration {iteration} are not finite"
            )
        write_checkpoint(
            self.final if final else self.path / f"model_{iteration - 1:07}.pth", model, training
        )
        for path in self.periodic()[: -(keep or 0)]:
            path.unlink()

    def keep_best(self, model: Model, iteration: int, score: float) -> bool:
        """The file holds its own score, so a kill cannot part the two."""
        with suppress(UserError):
            if read_checkpoint(self.best).training.get("score", -1) >= score:
                return False
        write_checkpoint(self.best, model, {"iteration": iteration, "score": score})
        return True

    def retire_best(self, iteration: int) -> None:
        """For when its score can no longer be compared with later ones."""
        if self.best.exists():
            kept = self.best.replace(self.best.with_stem(f"model_best_up_to_{iteration}"))
            logger.warning(f"Validation has changed, so the best weights so far are now {kept}")

    def tidy(self) -> None:
        """Removes what a kill left half-written."""
        for path in self.path.glob(".model_*.partial"):
            path.unlink()

    def clear(self) -> None:
        """Removes what an earlier run left that a new one could be confused with."""
        for path in [
            *self.weights(),
            *self.path.glob("coco_*_results.json"),
            *self.path.glob("events.out.tfevents.*"),
        ]:
            path.unlink()
        self.results.unlink(missing_ok=True)

    def trim_metrics(self, iteration: int) -> None:
        """Drops the rows of steps that are about to be taken again, and any half-written one."""
        rows = self.metrics.read_bytes().splitlines(keepends=True) if self.metrics.exists() else []
        with replacing(self.metrics) as file:
            file.writelines(
                row
                for row in rows
                if row.endswith(b"\n") and json.loads(row)["iteration"] < iteration
            )
