"""The DETR family's ways of mixing content and position into attention.

All are called as `attention(x, pos, memory)`, with queries x [B, Q, D] at positions `pos`.
"""

import torch
from torch import Tensor, nn

from imfa.modeling.detr.values import Memory
from imfa.modeling.layers import Linear
from imfa.ops.attention import attention
from imfa.ops.linear import linear


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"{heads} heads do not divide the width {width}")
        self.heads, self.dropout = heads, dropout
        self.out = Linear(width, width)
        nn.init.zeros_(self.out.bias)

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        """Gives each head its channels of both, so that its logit is the sum of two products."""
        halves = [x.unflatten(-1, (self.heads, -1)) for x in (first, second)]
        return torch.cat(halves, dim=-1).flatten(-2)

    def attend(
        self, q: Tensor, k: Tensor, v: Tensor, padding: Tensor | None, scale: float | None = None
    ) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        return self.out(attention(q, k, v, self.heads, padding, scale, dropout))


class Packed(Linear):
    """Several projections in one matrix, each applied to an input of its own."""

    def __init__(self, width: int, count: int) -> None:
        super().__init__(width, count * width)
        self.count = count
        nn.init.xavier_uniform_(self.weight)
        nn.init.zeros_(self.bias)

    def each(self, *inputs: Tensor) -> list[Tensor]:
        layers = zip(
            inputs, self.weight.chunk(self.count), self.bias.chunk(self.count), strict=True
        )
        return [linear(*layer) for layer in layers]


class PackedAttention(Attention):
    """DETR's: positions are added to the inputs of q and k."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__(width, heads, dropout)
        self.qkv = Packed(width, 3)

    def forward(self, x: Tensor, pos: Tensor, memory: Memory) -> Tensor:
        q, k, v = self.qkv.each(x + pos, memory.tokens + memory.pos, memory.tokens)
        return self.attend(q, k, v, memory.padding)


class SplitAttention(Attention):
    """Content and position have their own projections, which are added."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__(width, heads, dropout)
        self.q_content, self.q_pos = Linear(width, width), Linear(width, width)
        self.k_content, self.k_pos = Linear(width, width), Linear(width, width)
        self.v = Linear(width, width)

    def forward(self, x: Tensor, pos: Tensor, memory: Memory) -> Tensor:
        q = self.q_content(x) + self.q_pos(pos)
        k = self.k_content(memory.tokens) + self.k_pos(memory.pos)
        return self.attend(q, k, self.v(memory.tokens), memory.padding)


class ConditionalAttention(SplitAttention):
    """Conditional DETR's: content meets only content, and position only position."""

    def forward(
        self, x: Tensor, pos: Tensor, memory: Memory, start: Tensor | None = None
    ) -> Tensor:
        """In the first layer the queries have no content yet. `start` then stands in for it, and
        the keys' content is given their position."""
        q, k, k_pos = self.q_content(x), self.k_content(memory.tokens), self.k_pos(memory.pos)
        if start is not None:
            q, k = q + start, k + k_pos
        q, k = self.join(q, self.q_pos(pos)), self.join(k, k_pos)
        return self.attend(q, k, self.v(memory.tokens), memory.padding)


class RowColumnAttention(Attention):
    """Anchor DETR's: a cell's logit is the sum of one for its column and one for its row.

    The product of two softmaxes is the softmax of that sum, so this runs as ordinary fused
    attention. It also extends to IMFA's sampled tokens, which is our design: each is a row and a
    column by itself, and stays out of the grid's averages.
    """

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__(width, heads, dropout)
        self.qkv = Packed(width, 5)
        self.scale = (width // heads) ** -0.5

    def forward(self, x: Tensor, pos: Tensor, memory: Memory) -> Tensor:
        rows, columns = memory.grid

        def lines(pos: Tensor, across: int) -> Tensor:
            """The grid averaged along one dimension, padding included, then the loose tokens."""
            keys = memory.tokens + pos
            grid = keys[:, : rows * columns].unflatten(1, memory.grid)
            return torch.cat([grid.mean(across), keys[:, rows * columns :]], dim=1)

        (at_x, at_y), (key_x, key_y) = pos.chunk(2, dim=-1), memory.pos.chunk(2, dim=-1)
        qx, qy, kx, ky, v = self.qkv.each(
            x + at_x, x + at_y, lines(key_x, 1), lines(key_y, 2), memory.tokens
        )
        kx = torch.cat([kx[:, :columns].repeat(1, rows, 1), kx[:, columns:]], dim=1)
        ky = torch.cat(
            [ky[:, :rows, None].expand(-1, -1, columns, -1).flatten(1, 2), ky[:, rows:]], 1
        )
        return self.attend(self.join(qx, qy), self.join(kx, ky), v, memory.padding, self.scale)
