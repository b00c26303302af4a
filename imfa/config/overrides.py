"""`key=value` on the command line."""

import ast
import inspect
from typing import Any

import yaml
from detectron2.utils.registry import locate
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from imfa.errors import UserError, nearest

WORDS = {"none": None, "null": None, "true": True, "false": False}

# These hold paths, so their values are never parsed, even where the default is None.
PATH_KEYS = {"init_checkpoint", "output_dir", "annotations", "images", "boxes"}


def apply_override(config: DictConfig, override: str) -> None:
    """The key must exist or be an argument of its parent's target, unless it is given as +key."""
    key, equals, text = override.partition("=")
    if not equals:
        raise UserError(f"the override {override!r} is not of the form key=value")
    key, adding = key.removeprefix("+").strip(), key.startswith("+")
    try:
        if not adding:
            _check_key(config, key)
        current = _node(config, [key])
        value = _parse(text, isinstance(current, str) or key.rpartition(".")[2] in PATH_KEYS)
        if isinstance(value, dict) and current and not adding:
            for name in value:
                _check_key(config, f"{key}.{name}")
        OmegaConf.update(config, key, _like(current, value, override), merge=True)
    except (OmegaConfBaseException, ImportError) as error:
        raise UserError(f"cannot apply {override}: {str(error).splitlines()[0]}") from None


def _children(node: Any) -> list[str]:
    if isinstance(node, ListConfig):
        return [str(index) for index in range(len(node))]
    if not isinstance(node, DictConfig):
        return []
    names = [str(name) for name in node]
    if target := node.get("_target_"):
        target = locate(target) if isinstance(target, str) else target
        for layer in getattr(target, "__mro__", [target]):  # **options go on to the base class
            parameters = inspect.signature(layer).parameters.values()
            names += [p.name for p in parameters if p.default is not p.empty]
            if all(p.kind is not p.VAR_KEYWORD for p in parameters):
                break
    return names


def _node(config: DictConfig, path: list[str]) -> Any:
    return OmegaConf.select(config, ".".join(path), throw_on_resolution_failure=False)


def _check_key(config: DictConfig, key: str) -> None:
    parts = key.split(".")
    known: list[str] = []
    if parts[0] not in config:  # its section may have been left out
        parts = next(([str(s), *parts] for s in config if parts[0] in _children(config[s])), parts)
    for part in parts:
        if not (choices := _children(_node(config, known))):
            raise UserError(f"unknown key {key}: {'.'.join(known)} has no keys")
        known.append(part if part in choices else nearest(part, choices))
    if ".".join(known) != key:
        raise UserError(f"unknown key {key}; did you mean {'.'.join(known)}? +{key} adds a new key")


def _parse(text: str, is_text: bool) -> Any:
    word = text.strip().lower()
    if word in WORDS:
        return WORDS[word]
    if is_text and not text.startswith(("[", "'", '"')):
        return text
    try:
        value = ast.literal_eval(text.strip())
        return list(value) if isinstance(value, tuple) else value
    except (ValueError, SyntaxError):
        pass
    try:
        return yaml.safe_load(text) if text.startswith(("[", "{")) else text  # such as [cat,dog]
    except yaml.YAMLError:
        return text


def _like(current: Any, value: Any, override: str) -> Any:
    """Refuses a value of another kind than the one it replaces."""
    if value is None or (isinstance(value, str) and value.startswith("${")):
        return value
    number = isinstance(value, int | float) and not isinstance(value, bool)
    if isinstance(current, bool):
        expected = None if value in (True, False, "auto") else "True or False"
    elif isinstance(current, int):
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        expected = None if number and isinstance(value, int) else "a whole number"
    elif isinstance(current, float):
        value, expected = (float(value), None) if number else (value, "a number")
    elif isinstance(current, ListConfig):
        expected = None if isinstance(value, list) else "a list, such as [1,2]"
    elif isinstance(current, DictConfig) and not (number and "_target_" in current):
        expected = (
            None
            if isinstance(value, dict)
            else f"one of its keys ({', '.join(_children(current))})"
        )
    else:
        expected = None
    if expected:
        raise UserError(f"cannot apply {override}: expected {expected}")
    return value
