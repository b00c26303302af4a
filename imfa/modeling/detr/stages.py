"""The two orders in which a DETR can run its layers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from imfa.modeling.detr.decoders import Decoder
from imfa.modeling.detr.encoders import AnchorEncoder
from imfa.modeling.detr.position import Position
from imfa.modeling.detr.sampler import Sampler
from imfa.modeling.detr.values import Memory, Pyramid, Samples, Stage


class Stacked(nn.Module):
    """The baselines: the whole encoder, and then the decoder."""

    def __init__(self, position: Position, encoder: AnchorEncoder, decoder: Decoder) -> None:
        super().__init__()
        self.position, self.encoder, self.decoder = position, encoder, decoder

    def encode(self, pyramid: Pyramid) -> Memory:
        memory = self.position.memory(pyramid)
        for index in range(len(self.encoder.layers)):
            memory = self.encoder.step(index, memory)
        return memory

    def forward(self, pyramid: Pyramid) -> list[Stage]:
        memory = self.encode(pyramid)
        queries, stages = self.decoder.start(len(memory.tokens), self.position), []
        for index in range(len(self.decoder.layers)):
            queries, prediction = self.decoder.step(index, queries, memory)
            stages.append(Stage(prediction))
        return stages


class Interleaved(Stacked):
    """IMFA (Figure 2): each stage is one encoder and one decoder layer, and reads the grid
    together with tokens sampled where the stage before it found objects."""

    def __init__(
        self, position: Position, encoder: AnchorEncoder, decoder: Decoder, sampler: Sampler | None
    ) -> None:
        super().__init__(position, encoder, decoder)
        if len(encoder.layers) != len(decoder.layers):
            raise ValueError("IMFA needs as many encoder layers as decoder layers")
        self.sampler = sampler

    def forward(self, pyramid: Pyramid) -> list[Stage]:
        grid = self.position.memory(pyramid)
        queries = self.decoder.start(len(grid.tokens), self.position)
        source = self.sampler.source(pyramid) if self.sampler else None
        stages: list[Stage] = []
        first: Tensor | None = None
        for index in range(len(self.decoder.layers)):
            samples = None
            if self.sampler and stages:
                samples = self.sampler(source, self.decoder.regions(queries, stages[-1].prediction))
            memory = self.encoder.step(index, self.join(grid, samples))
            queries, prediction = self.decoder.step(index, queries, memory)
            stages.append(Stage(prediction, samples))

            # The samples are dropped, and the first stage's grid skips ahead to all later ones.
            cells = memory.tokens[:, : grid.tokens.shape[1]]
            grid = grid._replace(tokens=cells if first is None else cells + first)
            first = cells if first is None else first
        return stages

    def join(self, grid: Memory, samples: Samples | None) -> Memory:
        if samples is None:
            return grid
        count = samples.tokens.shape[1]
        return grid._replace(
            tokens=torch.cat([grid.tokens, samples.tokens], dim=1),
            pos=torch.cat([grid.pos, self.position(samples.xy.flatten(1, 2))], dim=1),
            padding=None if grid.padding is None else F.pad(grid.padding, (0, count)),
        )
