"""Our own addition: IMFA's sampler on a trained DETR, which it leaves unchanged at first."""

import torch
from torch import Tensor, nn

from imfa.modeling.base import Addition
from imfa.modeling.detr.decoders import Decoder
from imfa.modeling.detr.encoders import AnchorEncoder
from imfa.modeling.detr.position import Position
from imfa.modeling.detr.sampler import Sampler
from imfa.modeling.detr.stages import Stacked
from imfa.modeling.detr.values import Prediction, Pyramid, Regions, Samples, Stage
from imfa.modeling.layers import MLP, ExactLinear, start_constant


class Refiner(Addition):
    """Each sampled query reads its own region's tokens, through a gate that starts at zero."""

    def __init__(self, sampler: Sampler, width: int, hidden: int) -> None:
        super().__init__()
        self.sampler, self.norm = sampler, nn.LayerNorm(width)
        self.reader = MLP((sampler.keypoints + 1) * width, hidden, hidden)
        self.gate = ExactLinear(hidden, width + 4)
        start_constant(self.gate)

        # A trained projection of C5 is some 16 times as loud as the new ones of the finer maps.
        # They bring the news, so neither it nor a constant may drown them at the start.
        with torch.no_grad():
            sampler.head.last.bias.view(sampler.keypoints, -1)[:, -1] = -3
            sampler.level_embed.zero_()

    def forward(self, samples: Samples, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """What to add to each query's content [B, Q, D], and its box's shift and log growth
        [B, Q, 4], relative to its size. Both are zero for a query that was not sampled."""
        chosen = samples.queries[..., None]
        tokens = self.norm(samples.tokens).unflatten(1, samples.xy.shape[1:3]).flatten(2)
        read = torch.cat([tokens, vectors.take_along_dim(chosen, dim=1)], dim=2)
        changes = self.gate(self.reader(read).relu())
        nothing = changes.new_zeros(*vectors.shape[:2], changes.shape[2])
        changes = nothing.scatter(1, chosen.expand_as(changes), changes)
        return changes[..., :-4], changes[..., -4:]


class Retrofit(Stacked):
    """The trained encoder and decoder run in their own order. After each decoder layer, keypoints
    are sampled in its boxes, and they correct its prediction and the next layer's input."""

    def __init__(
        self, position: Position, encoder: AnchorEncoder, decoder: Decoder, refiner: Refiner
    ) -> None:
        super().__init__(position, encoder, decoder)
        self.refiner = refiner

    def forward(self, pyramid: Pyramid) -> list[Stage]:
        decoder, sampler = self.decoder, self.refiner.sampler
        memory, source = self.encode(pyramid), sampler.source(pyramid)
        queries, stages = decoder.start(len(memory.tokens), self.position), []
        for index in range(len(decoder.layers)):
            queries, (logits, boxes) = decoder.step(index, queries, memory)
            vectors = decoder.norm(queries.content)
            confidence = decoder.class_head.confidence(logits.detach())
            samples = sampler(source, Regions(vectors, confidence, boxes.detach()))
            update, deltas = self.refiner(samples, vectors)

            queries = queries._replace(content=queries.content + update)
            (centre, size), (shift, growth) = boxes.chunk(2, dim=2), deltas.chunk(2, dim=2)
            boxes = torch.cat([centre + size.detach() * shift, size * growth.tanh().exp()], dim=2)
            logits = decoder.class_head(decoder.norm(queries.content))
            stages.append(Stage(Prediction(logits, boxes), samples))
        return stages
