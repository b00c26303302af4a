"""Puts a checkpoint's tensors into a model. Whatever does not fit is an error."""

import logging
from collections.abc import Iterable, Sequence

from torch import Tensor

from imfa.checkpoints.files import Checkpoint
from imfa.errors import UserError, some
from imfa.modeling import Model
from imfa.modeling.base import Addition
from imfa.modeling.classes import ClassTable

logger = logging.getLogger(__name__)

Tensors = dict[str, Tensor]


def within(key: str, prefixes: Iterable[str]) -> bool:
    return any(key == prefix or key.startswith(f"{prefix}.") for prefix in prefixes)


def load_whole(model: Model, checkpoint: Checkpoint) -> None:
    """For evaluating, predicting and resuming: every tensor must be there."""
    if not checkpoint.whole:
        raise UserError(
            f"{checkpoint.source} is not a trained detector in any layout that imfa knows. It may"
            " be a pretrained backbone, which only training can start from"
        )
    remedy = "Use the config that it was trained with"
    if checkpoint.classes is None:
        remedy += ", and if its classes differ, name them with model.classes=[...]"
    _load(model, checkpoint.tensors, model.state_dict(), checkpoint.source, remedy)


def start_from(
    model: Model, checkpoint: Checkpoint, classes: ClassTable, fresh: Sequence[str] = ()
) -> None:
    """For training.

    Args:
        classes: those of the checkpoint. Where the model's differ, its class layers keep only the
            rows of the classes that both have.
        fresh: modules that keep their initial values.
    """
    wanted = model.state_dict()
    if checkpoint.whole:
        tensors = dict(checkpoint.tensors)
        if list(classes) != model.classes or checkpoint.classes is None:
            _change_classes(model, tensors, classes)
    else:
        tensors = _pretrained_parts(model, checkpoint)
        wanted = {key: wanted[key] for key in pretrained_keys(model)}
    tensors, wanted = (
        {k: v for k, v in d.items() if not within(k, fresh)} for d in (tensors, wanted)
    )
    remedy = "Use a config of its size, or leave modules at their start with train.fresh=[name,...]"
    _load(model, tensors, wanted, checkpoint.source, remedy)
    loaded, total = len(tensors.keys() & wanted.keys()), len(model.state_dict())
    logger.info(f"Loaded {loaded} of {total} tensors from {checkpoint.source}")


def _change_classes(model: Model, tensors: Tensors, old: ClassTable) -> None:
    slots = {name: slot for slot, name in enumerate(old) if name is not None}
    kept = {slot: slots[name] for slot, name in enumerate(model.classes) if name in slots}
    changed, carried = set(), 0
    for key, start in model.state_dict().items():
        layers = model.CLASS_LAYERS + model.RESET_LAYERS
        if key not in tensors or not within(key, layers):
            continue
        if list(old) == model.classes and tensors[key].shape == start.shape:
            continue
        value, background = start.clone(), len(start) - len(model.classes)
        fits = tensors[key].shape == (len(old) + background, *start.shape[1:])
        if within(key, model.CLASS_LAYERS) and fits:
            carried = len(kept)
            rows = kept | ({-1: -1} if background else {})
            value[list(rows)] = tensors[key][list(rows.values())].to(value)
        tensors[key] = value
        changed.add(key.rpartition(".")[0])
    if changed:
        logger.info(
            f"Kept the checkpoint's rows for {carried} of the {len(model.class_names)} classes."
            f" Reset for the others: {', '.join(sorted(changed))}"
        )


def _pretrained_parts(model: Model, checkpoint: Checkpoint) -> Tensors:
    """The tensors under the model's names."""
    homes, state = model.PRETRAINED_PARTS, model.state_dict()
    spellings = {key.replace("_", "."): key for key in state}  # timm turns stages.0 to stages_0
    tensors = {}
    for key, tensor in checkpoint.tensors.items():
        part, _, rest = key.partition(".")
        if part not in homes:
            raise UserError(f"{checkpoint.source} is in no layout that fits this model")
        name = f"{homes[part]}.{rest}"
        name = spellings.get(name.replace("_", "."), name)
        # A model may have fewer decoder blocks than MAE, or another box head altogether.
        if name in state or part in ("encoder", "timm"):
            tensors[name] = tensor
    return tensors


def pretrained_keys(model: Model) -> list[str]:
    """What a pretrained network must supply. The decoder's last norm is new."""
    homes, keys = dict(model.PRETRAINED_PARTS), list(model.state_dict())
    decoder = homes.pop("decoder", None)
    filled = list(homes.values())
    if f"{decoder}.pos_embed" in keys:
        filled += [f"{decoder}.{part}" for part in ("embed", "pos_embed", "blocks")]
    return [key for key in keys if within(key, filled)]


def _load(model: Model, tensors: Tensors, wanted: Tensors, source: str, remedy: str) -> None:
    def counted(keys: Iterable[str]) -> list[str]:
        return sorted(key for key in keys if not key.endswith(".num_batches_tracked"))

    for name, part in model.named_modules():
        if isinstance(part, Addition) and not any(within(key, [name]) for key in tensors):
            logger.info(f"{source} has no {name}, which starts untrained and changes nothing")
            wanted = {key: value for key, value in wanted.items() if not within(key, [name])}
    faults = {
        "lacks": counted(wanted.keys() - tensors.keys()),
        "has the surplus": counted(tensors.keys() - wanted.keys()),
        "has other shapes for": [
            f"{key} ({list(tensors[key].shape)}, not {list(wanted[key].shape)})"
            for key in counted(wanted.keys() & tensors.keys())
            if tensors[key].shape != wanted[key].shape
        ],
    }
    if found := [f"it {fault} {some(keys, 3)}" for fault, keys in faults.items() if keys]:
        raise UserError(f"{source} does not fit the model: {'; '.join(found)}. {remedy}")
    model.load_state_dict(
        {key: tensors[key] for key in wanted.keys() & tensors.keys()}, strict=False
    )
