"""Whole runs: what `imfa train` does."""

import logging

import torch
from detectron2.utils import comm
from omegaconf import DictConfig, OmegaConf

from imfa.checkpoints import read_checkpoint
from imfa.config import build, changed_keys, load_config, save_config
from imfa.data import Dataset
from imfa.data.subsets import instance_counts, most_objects
from imfa.devices import choose_device, hardware
from imfa.engine.datasets import load_split
from imfa.engine.folder import RunFolder
from imfa.engine.housekeeping import Housekeeping
from imfa.engine.models import compiled, freeze, starting_model, trained_model
from imfa.engine.progress import start_logging
from imfa.engine.trainer import Trainer
from imfa.engine.validation import Validation
from imfa.errors import UserError, some
from imfa.evaluation.coco import Metrics
from imfa.files import write_json
from imfa.modeling import Detr, Model, Screen

logger = logging.getLogger(__name__)

VALIDATION_KEYS = ("data.val.", "data.test_size", "data.max_", "dataloader.evaluator.")


def evaluate(config: DictConfig, resume: bool = False) -> dict[str, Metrics]:
    """Evaluates `train.init_checkpoint`, or with `resume` the output folder's latest checkpoint."""
    folder, device = _begin(config)
    checkpoint = folder.latest() if resume else None
    if checkpoint is None:
        if not (source := config.train.get("init_checkpoint", None)):
            raise UserError("there are no weights to evaluate: set train.init_checkpoint")
        if folder.weights() and not folder.holds(source):
            raise UserError(
                f"{folder.path} holds the results of other weights than {source}. Evaluate its own"
                " with --resume, or set another train.output_dir"
            )
        checkpoint = read_checkpoint(source)
    logger.info(f"Evaluating {checkpoint.source}")
    model = trained_model(config, checkpoint).to(device)
    validation = Validation(config, load_split(config, "val"), device)
    if comm.is_main_process() and not folder.checkpoints():  # a training run's config stays
        save_config(config, folder.config)
    return validation(compiled(model, config.train.compile))


def train(config: DictConfig, resume: bool = False, overwrite: bool = False) -> dict[str, Metrics]:
    """Trains and then evaluates. `resume` goes on from the latest checkpoint, if any."""
    folder, device = _begin(config)
    if folder.weights() and not (resume or overwrite):
        raise UserError(
            f"{folder.path} already holds checkpoints. Go on with --resume, replace them with"
            " --overwrite, or set another train.output_dir"
        )
    if overwrite and folder.holds(config.train.get("init_checkpoint", None)):
        raise UserError(
            "--overwrite would delete train.init_checkpoint; set another train.output_dir"
        )
    # Training can skip a damaged image. Evaluation cannot, and must not find that out at the end.
    train_set, val_set = load_split(config, "train"), load_split(config, "val", decode=True)
    checkpoint = folder.latest() if resume else None
    if resume and not checkpoint:
        if folder.weights():
            raise UserError(f"{folder.best} cannot be resumed from; set another train.output_dir")
        logger.info(f"There is nothing to resume in {folder.path}, so training starts afresh")
    model = (
        trained_model(config, checkpoint)
        if checkpoint
        else starting_model(config, train_set.classes)
    )
    if set(model.class_names) != set(train_set.classes):
        raise UserError(f"cannot resume: {train_set.source} has other classes than the checkpoint")
    if checkpoint and "optimizer" not in checkpoint.training:
        raise UserError(f"{checkpoint.source} has no training state; fine-tune it in a new folder")
    changes = _changes(folder, config) if checkpoint else []
    if any(isinstance(part, Screen) for part in model.modules()):
        raise UserError(
            "training would outdate this model's early rejection. Train from the run that it was"
            " fitted to, and fit it again"
        )
    _check_objects(train_set, model)
    freeze(model, config.train.freeze)
    validation = Validation(config, val_set, device)
    loader = build(config.dataloader.train, dataset=train_set)
    start = checkpoint.training["iteration"] if checkpoint else 0
    max_iter = _length(config.train, loader.epoch_length)
    if start > max_iter:
        raise UserError(f"cannot resume: {start} iterations are done, and {max_iter} are asked for")
    trainer = Trainer(config, model, device, loader.batches(config.train.seed, start))
    if checkpoint:
        trainer.load_state_dict(checkpoint.training)
        logger.info(f"Resuming from {checkpoint.source}, after {start} iterations")
    if comm.is_main_process():
        if not checkpoint:
            folder.clear()
        if any(key.startswith(VALIDATION_KEYS) for key in changes):
            folder.retire_best(start)
        folder.tidy()
        save_config(config, folder.config)
        counts = instance_counts(train_set.records)
        write_json(folder.class_counts, {name: counts[name] for name in train_set.categories})
    del checkpoint, train_set
    if start < max_iter:
        epochs = max_iter / loader.epoch_length
        logger.info(f"Training for {max_iter} iterations ({epochs:.3g} epochs)")
    comm.synchronize()
    housekeeping = Housekeeping(config.train, folder, validation)
    trainer.register_hooks([housekeeping])
    trainer.train(start, max_iter)
    return housekeeping.results


def _begin(config: DictConfig) -> tuple[RunFolder, torch.device]:
    folder, device = RunFolder(config.train.output_dir), choose_device(config.train.device)
    _check_counts(config.train)
    folder.create()
    start_logging(folder.path / "log.txt")
    logger.info(f"Running on {device} ({hardware(device)}), writing to {folder.path}")
    return folder, device


def _check_counts(settings: DictConfig) -> None:
    """A period of None or 0 means only at the end, and max_to_keep of None means all."""
    for key in (
        "seed",
        "log_period",
        "eval_period",
        "checkpointer.period",
        "checkpointer.max_to_keep",
    ):
        value = OmegaConf.select(settings, key)
        if (value is not None or key == "seed") and not (isinstance(value, int) and value >= 0):
            raise UserError(f"train.{key} must be a whole number of at least 0, got {value!r}")


def _changes(folder: RunFolder, config: DictConfig) -> list[str]:
    """Some sizes, such as the number of heads, change a model but not its tensors' shapes."""
    changes = changed_keys(load_config(folder.config), config) if folder.config.exists() else []
    if sizes := [key for key in changes if key.startswith("dims.")]:
        raise UserError(f"cannot resume with other {some(sizes)}; use the run's config.yaml")
    if changes:
        logger.warning(f"These differ from the run so far: {some(changes, 12)}")
    return changes


def _check_objects(dataset: Dataset, model: Model) -> None:
    most = most_objects(dataset.records)
    if not most:
        raise UserError(
            f"{dataset.source} has no objects to train on. Annotations with `iscrowd` or `ignore`"
            " of 1, as CVAT exports its brush masks, do not count; set those to 0"
        )
    if isinstance(model, Detr) and most > model.query_count:
        logger.warning(
            f"An image of {dataset.source} has {most} objects, but the model has only"
            f" {model.query_count} queries. Tile the images, or raise dims.queries"
        )


def _length(settings: DictConfig, epoch_length: int) -> int:
    """`max_iter` wins over `epochs`."""
    name = "epochs" if settings.max_iter is None else "max_iter"
    if not isinstance(settings[name], int | float) or settings[name] <= 0:
        raise UserError(f"train.{name} must be a positive number, got {settings[name]!r}")
    return max(1, round(settings[name] * (epoch_length if name == "epochs" else 1)))
