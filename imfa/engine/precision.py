"""Mixed precision, as `train.amp` sets it."""

import torch
from omegaconf import DictConfig

from imfa.errors import UserError


def autocast(amp: DictConfig, device: torch.device, training: bool) -> torch.autocast:
    """`enabled` is True, False, or "auto" for training on a GPU only. A CPU uses bfloat16."""
    if amp.enabled not in (True, False, "auto") or amp.dtype not in ("float16", "bfloat16"):
        raise UserError(
            "train.amp needs enabled=True, False or auto, and dtype=float16 or bfloat16"
        )
    on_gpu = device.type == "cuda"
    enabled = training and on_gpu if amp.enabled == "auto" else bool(amp.enabled)
    return torch.autocast(device.type, getattr(torch, amp.dtype if on_gpu else "bfloat16"), enabled)


def grad_scaler(amp: DictConfig, device: torch.device) -> torch.GradScaler:
    with autocast(amp, device, training=True):
        half = torch.is_autocast_enabled("cuda") and amp.dtype == "float16"
    return torch.GradScaler(device.type, enabled=half)
