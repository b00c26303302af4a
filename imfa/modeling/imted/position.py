"""MAE's position tables: one row for the class token, then a 14x14 grid."""

import torch
from torch import Tensor

GRID = 14


def sine_table(width: int) -> Tensor:
    """[1, 197, width]: zeros, then each cell's sin(x f), cos(x f), sin(y f) and cos(y f)."""
    angles = torch.arange(GRID)[:, None] * 10000 ** -(torch.arange(width // 4) / (width // 4))
    line = torch.cat([angles.sin(), angles.cos()], dim=1)
    cells = torch.cat([line.repeat(GRID, 1), line.repeat_interleave(GRID, dim=0)], dim=1)
    return torch.cat([torch.zeros(1, width), cells])[None]


def _bicubic(size: int, nudge: float, like: Tensor) -> Tensor:
    """[size, 14]: PyTorch's bicubic weights for the scale factor (size + nudge) / 14."""
    outputs = torch.arange(size, device=like.device, dtype=like.dtype)
    taps = torch.arange(-2, GRID + 2, device=like.device)
    d = ((outputs[:, None] + 0.5) * (GRID / (size + nudge)) - 0.5 - taps).abs().clamp(max=2)
    weights = torch.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    clamped = taps.clamp(0, GRID - 1)[:, None] == taps[2:-2]
    return weights @ clamped.to(like.dtype)


def resample(table: Tensor, rows: int, columns: int) -> Tensor:
    """The table's grid as [rows * columns, width].

    Two small matrix products, as `F.interpolate` is slow for few cells of many channels.
    """
    # As released, 0.1 for any grid but the table's own. With no branch, exports take every size.
    away = abs(rows - GRID) + abs(columns - GRID)
    nudge = 0.1 * (1 - 1 // (away + 1))
    with torch.autocast("cuda" if table.is_cuda else "cpu", enabled=False):
        tall = _bicubic(rows, nudge, table) @ table[0, 1:].view(GRID, -1)
        return (_bicubic(columns, nudge, table) @ tall.view(rows, GRID, -1)).flatten(0, 1)
