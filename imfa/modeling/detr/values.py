"""What passes between the parts of a DETR.

B is the batch size, T the number of tokens, Q of queries, and D the width. Points are (x, y) and
boxes (cx, cy, w, h), as fractions of the unpadded image.
"""

from typing import NamedTuple

from torch import Tensor


class Pyramid(NamedTuple):
    maps: list[Tensor]  # [B, C, H, W], finest first; the last is already projected to D channels
    valid: Tensor | None  # [B, levels, 2], unpadded columns and rows; None if nothing is padded


class Memory(NamedTuple):
    """What attention reads: a grid of cells in row-major order, then any sampled tokens."""

    tokens: Tensor  # [B, T, D]
    pos: Tensor  # [B, T, ...]
    padding: Tensor | None = None  # [B, T], true where a token is not to be read
    grid: tuple[int, int] = (0, 0)  # rows and columns


class Queries(NamedTuple):
    content: Tensor  # [B, Q, D]
    reference: Tensor  # [B, Q, ...], where each query looks, in its decoder's own terms


class Prediction(NamedTuple):
    logits: Tensor  # [B, Q, slots]
    coords: Tensor  # [B, Q, 4] boxes or [B, Q, 2] points


class Regions(NamedTuple):
    """Where a decoder suggests to sample."""

    vectors: Tensor  # [B, Q, D]
    confidence: Tensor  # [B, Q]
    boxes: Tensor  # [B, Q, 4], with no gradient


class Samples(NamedTuple):
    """M keypoints in each of K regions."""

    tokens: Tensor  # [B, K * M, D]
    xy: Tensor  # [B, K, M, 2]
    scale_weights: Tensor  # [B, K, M, levels]
    queries: Tensor  # [B, K], whose regions they are, most confident first


class Stage(NamedTuple):
    prediction: Prediction
    samples: Samples | None = None


class Targets(NamedTuple):
    """Padded to the G targets of the fullest image."""

    classes: Tensor  # [B, G]
    coords: Tensor  # [B, G, 4 or 2]
    weights: Tensor  # [B, G], of the coordinate losses
    counts: list[int]
    normalizer: Tensor | float
