"""Our own addition: RoIs that are plainly background leave the decoder after its first blocks."""

from typing import Any

import torch
from detectron2.modeling import StandardROIHeads
from detectron2.structures import Instances
from torch import Tensor, nn

from imfa.modeling.layers import MLP, ExactLinear


class Screen(nn.Module):
    """Guesses how well an RoI will score, from its tokens after the decoder's first blocks.

    Args:
        after: that many blocks.
        threshold: the lowest guess, from 0 to 1, at which an RoI goes on. 0 keeps all.
    """

    def __init__(self, width: int, after: int, threshold: float, hidden: int = 128) -> None:
        super().__init__()
        if not 0 <= threshold <= 1:
            raise ValueError(f"the threshold must be from 0 to 1, got {threshold}")
        self.after, self.threshold = after, threshold
        self.norm = nn.BatchNorm1d(width + 1, affine=False)
        self.head = MLP(width + 1, hidden, hidden, 1, last=ExactLinear)

    @staticmethod
    def clues(tokens: Tensor, objectness: Tensor) -> Tensor:
        """[R, D + 1], from tokens [R, T, D] and the proposals' logits [R]."""
        return torch.cat([tokens.mean(1).float(), objectness[:, None]], dim=1)

    def forward(self, clues: Tensor) -> Tensor:
        """Logits [R]."""
        return self.head(self.norm(clues))[:, 0]


class ScreenedHeads(StandardROIHeads):
    """For inference. `imfa fit-rejection` makes one from a trained detector."""

    def __init__(self, screen: Screen, **parts: Any) -> None:
        super().__init__(**parts)
        if not 0 < screen.after < len(self.box_head.blocks):
            raise ValueError(
                f"the screen must stand between two of the decoder's {len(self.box_head.blocks)}"
                f" blocks, not after {screen.after}"
            )
        self.screen = screen

    def pool(self, features: dict[str, Tensor], proposals: list[Instances]) -> Tensor:
        maps = [features[name] for name in self.box_in_features]
        return self.box_pooler(maps, [image.proposal_boxes for image in proposals])

    def decode(self, tokens: Tensor, objectness: Tensor) -> tuple[Tensor, Tensor]:
        """The vectors [K, D] of the RoIs that pass, and which [R] those are."""
        tokens = self.box_head.begin(tokens, self.screen.after)
        kept = self.screen(self.screen.clues(tokens, objectness)).sigmoid() >= self.screen.threshold
        return self.box_head.finish(tokens[kept], self.screen.after), kept

    def _forward_box(self, features: dict[str, Tensor], proposals: list[Instances]) -> Any:
        if self.training or not self.screen.threshold:
            return super()._forward_box(features, proposals)
        objectness = torch.cat([image.objectness_logits for image in proposals])
        vectors, kept = self.decode(self.pool(features, proposals), objectness)
        parts = zip(proposals, kept.split([len(image) for image in proposals]), strict=True)
        survivors = [image[passed] for image, passed in parts]
        return self.box_predictor.inference(self.box_predictor(vectors), survivors)[0]
