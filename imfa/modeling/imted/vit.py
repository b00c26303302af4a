"""MAE's encoder, and the block that it shares with MAE's decoder."""

from collections.abc import Collection

import torch
import torch.nn.functional as F
from timm.layers import drop_path
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from imfa.modeling.imted.position import resample, sine_table
from imfa.modeling.layers import Linear
from imfa.ops import BlockWeights
from imfa.ops.blocks import add_norm, linear_gelu, self_attention

EPS = 1e-6
PATCH = 16


class Block(nn.Module):
    """Pre-norm. Its input and output are a pair whose sum is the residual stream, so that each
    addition is done by the norm after it."""

    def __init__(self, width: int, heads: int, drop_path: float = 0.0) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"{heads} heads do not divide the width {width}")
        self.heads, self.drop_path = heads, drop_path
        self.norm1, self.norm2 = nn.LayerNorm(width, EPS), nn.LayerNorm(width, EPS)
        self.qkv, self.proj = Linear(width, 3 * width), Linear(width, width)
        self.fc1, self.fc2 = Linear(width, 4 * width), Linear(4 * width, width)
        for layer in (self.qkv, self.proj, self.fc1, self.fc2):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)

    def weights(self) -> BlockWeights:
        return BlockWeights(self.norm1, self.qkv, self.proj, self.norm2, self.fc1, self.fc2)

    def forward(self, stream: Tensor, update: Tensor) -> tuple[Tensor, Tensor]:
        stream, x = add_norm(stream, update, self.norm1, EPS)
        update = self.proj(self_attention(self.qkv(x), self.heads))
        update = drop_path(update, self.drop_path, self.training)
        stream, x = add_norm(stream, update, self.norm2, EPS)
        update = self.fc2(linear_gelu(x, self.fc1))
        return stream, drop_path(update, self.drop_path, self.training)


class ViT(nn.Module):
    """A plain ViT with global attention and no final norm: imTED applies that after pooling.

    Args:
        drop_path: the last block's rate, to which it grows from zero.
        checkpointing: recompute each block's activations in the backward pass.
    """

    def __init__(
        self, width: int, depth: int, heads: int, drop_path: float, checkpointing: bool
    ) -> None:
        super().__init__()
        self.width, self.checkpointing = width, checkpointing
        self.patch_embed = nn.Conv2d(3, width, PATCH, PATCH)
        self.cls_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.pos_embed = nn.Parameter(sine_table(width))
        rates = (drop_path * index / max(1, depth - 1) for index in range(depth))
        self.blocks = nn.ModuleList(Block(width, heads, rate) for rate in rates)

    def forward(self, images: Tensor, taps: Collection[int]) -> dict[int, Tensor]:
        """The maps [B, C, H / 16, W / 16] after the blocks with these indices."""
        patches = self.patch_embed(images)
        grid = patches.shape[2:]
        update = F.pad(patches.flatten(2).transpose(1, 2), (0, 0, 1, 0))
        first = self.pos_embed[0, :1] + self.cls_token[0]
        stream = torch.cat([first, resample(self.pos_embed, *grid)])
        maps = {}
        for index, block in enumerate(self.blocks):
            if self.checkpointing and update.requires_grad:
                stream, update = checkpoint(block, stream, update, use_reentrant=False)
            else:
                stream, update = block(stream, update)
            if index in taps:
                maps[index] = (stream[:, 1:] + update[:, 1:]).unflatten(1, grid).permute(0, 3, 1, 2)
        return maps
