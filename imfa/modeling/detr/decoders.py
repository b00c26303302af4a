"""Decoders, which own their queries and heads. The stage loops run them one layer at a time."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from imfa.modeling.detr.class_heads import ClassHead
from imfa.modeling.detr.layers import DecoderLayer, repeat, start_xavier
from imfa.modeling.detr.position import Position, logit, sine, sine_yx
from imfa.modeling.detr.values import Memory, Prediction, Queries, Regions
from imfa.modeling.layers import MLP, ExactLinear, Linear, start_constant


class Decoder(nn.Module):
    """One class head and one box head serve all layers."""

    norm: nn.Module

    def __init__(
        self, layer: DecoderLayer, depth: int, class_head: ClassHead, coordinates: int = 4
    ) -> None:
        super().__init__()
        self.width = width = layer.ffn.width
        self.layers = repeat(layer, depth)
        self.norm = nn.LayerNorm(width)
        self.class_head = class_head
        self.box_head = MLP(width, width, width, coordinates, last=ExactLinear)

    def start(self, images: int, position: Position) -> Queries:
        raise NotImplementedError

    def step(self, index: int, queries: Queries, memory: Memory) -> tuple[Queries, Prediction]:
        raise NotImplementedError

    def regions(self, queries: Queries, prediction: Prediction) -> Regions:
        confidence = self.class_head.confidence(prediction.logits.detach())
        return Regions(self.norm(queries.content), confidence, prediction.coords.detach())

    def predict(self, content: Tensor, origin: Tensor | float = 0.0) -> Prediction:
        """`origin` is the logit of the coordinates that the box head corrects."""
        normed = self.norm(content)
        return Prediction(self.class_head(normed), (self.box_head(normed) + origin).sigmoid())

    def empty_queries(self, images: int, reference: Tensor) -> Queries:
        content = reference.new_zeros(images, len(reference), self.width)
        return Queries(content, reference.expand(images, -1, -1))


class DetrDecoder(Decoder):
    """The reference is a learned position embedding."""

    def __init__(
        self,
        layer: DecoderLayer,
        depth: int,
        class_head: ClassHead,
        queries: int,
        coordinates: int = 4,
    ) -> None:
        super().__init__(layer, depth, class_head, coordinates)
        self.queries = nn.Parameter(torch.randn(queries, self.width))
        start_xavier(self.layers)

    def start(self, images: int, position: Position) -> Queries:
        return self.empty_queries(images, self.queries)

    def step(self, index: int, queries: Queries, memory: Memory) -> tuple[Queries, Prediction]:
        content = self.layers[index](queries.content, queries.reference, queries.reference, memory)
        return queries._replace(content=content), self.predict(content)


class PointDecoder(DetrDecoder):
    """PRTR's, whose queries predict points.

    IMFA needs regions. Our design is a square of `region_size` around each point.
    """

    def __init__(
        self,
        layer: DecoderLayer,
        depth: int,
        class_head: ClassHead,
        queries: int,
        region_size: float,
    ) -> None:
        super().__init__(layer, depth, class_head, queries, coordinates=2)
        self.region_size = region_size

    def regions(self, queries: Queries, prediction: Prediction) -> Regions:
        regions = super().regions(queries, prediction)
        return regions._replace(boxes=F.pad(regions.boxes, (0, 2), value=self.region_size))


class SpatialDecoder(Decoder):
    """What Conditional and DAB-DETR share: cross-attention from a spatial query."""

    def __init__(self, layer: DecoderLayer, depth: int, class_head: ClassHead) -> None:
        super().__init__(layer, depth, class_head)
        self.query_scale = MLP(self.width, self.width, self.width)
        self.first_content = Linear(self.width, self.width)
        start_xavier(self.layers, self.query_scale, self.first_content)
        start_constant(self.box_head.last)

    def decode(self, index: int, x: Tensor, pos: Tensor, spatial: Tensor, memory: Memory) -> Tensor:
        if index == 0:
            return self.layers[0](x, pos, spatial, memory, self.first_content(pos))
        return self.layers[index](x, pos, spatial * self.query_scale(x), memory)


class ConditionalDecoder(SpatialDecoder):
    """The reference is a learned position embedding, from which a point is predicted."""

    def __init__(
        self, layer: DecoderLayer, depth: int, class_head: ClassHead, queries: int
    ) -> None:
        super().__init__(layer, depth, class_head)
        self.queries = nn.Parameter(torch.randn(queries, self.width))
        self.ref_point_head = MLP(self.width, self.width, 2, last=ExactLinear)
        start_xavier(self.ref_point_head)

    def start(self, images: int, position: Position) -> Queries:
        point = self.ref_point_head(self.queries).sigmoid()
        return self.empty_queries(images, torch.cat([self.queries, point], dim=1))

    def step(self, index: int, queries: Queries, memory: Memory) -> tuple[Queries, Prediction]:
        pos, point = queries.reference.split([self.width, 2], dim=-1)
        content = self.decode(index, queries.content, pos, sine_yx(point, self.width), memory)
        origin = F.pad(logit(point, 1e-5), (0, 2))
        return queries._replace(content=content), self.predict(content, origin)


class DabDecoder(SpatialDecoder):
    """The reference is a box, which each layer refines.

    Args:
        uniform_centres: start the boxes evenly over the image, as IMFA does, rather than mostly
            near its middle.
    """

    def __init__(
        self,
        layer: DecoderLayer,
        depth: int,
        class_head: ClassHead,
        queries: int,
        uniform_centres: bool = False,
    ) -> None:
        super().__init__(layer, depth, class_head)
        boxes = torch.randn(queries, 4)
        if uniform_centres:
            boxes[:, :2] = logit(torch.rand(queries, 2), 1e-3)
        self.queries = nn.Parameter(boxes)
        self.ref_point_head = MLP(2 * self.width, self.width, self.width)
        self.ref_anchor_head = MLP(self.width, self.width, 2)
        start_xavier(self.ref_point_head, self.ref_anchor_head)

    def start(self, images: int, position: Position) -> Queries:
        return self.empty_queries(images, self.queries.sigmoid())

    def step(self, index: int, queries: Queries, memory: Memory) -> tuple[Queries, Prediction]:
        x, reference = queries
        box = reference.detach() if index else reference
        size = box[..., 2:]
        sines = sine(torch.cat([box[..., :2].flip(-1), size], dim=-1), self.width // 2)
        pos, centre = self.ref_point_head(sines), sines[..., : self.width]
        stretch = (self.ref_anchor_head(x).sigmoid() / size).flip(-1)  # y first, as the sines are
        spatial = (centre.unflatten(-1, (2, -1)) * stretch[..., None]).flatten(-2)
        x = self.decode(index, x, pos, spatial, memory)
        # As released: the next reference comes from the un-normed query, and the reported box
        # from the normed one, with a gradient that reaches back one layer.
        refined = (self.box_head(x) + logit(box, 1e-3)).sigmoid()
        return Queries(x, refined), self.predict(x, logit(reference, 1e-3))

    def regions(self, queries: Queries, prediction: Prediction) -> Regions:
        """As released: from the un-normed query, where the paper has the reported prediction."""
        confidence = self.class_head.confidence(self.class_head(queries.content.detach()))
        return Regions(queries.content, confidence, queries.reference.detach())


class AnchorDecoder(Decoder):
    """Several learned patterns sit at each learned point. The reference is the point, followed by
    its encodings for self-attention and for cross-attention."""

    def __init__(
        self, layer: DecoderLayer, depth: int, class_head: ClassHead, queries: int, patterns: int
    ) -> None:
        super().__init__(layer, depth, class_head)
        self.norm = nn.Identity()
        self.queries = nn.Parameter(torch.rand(queries, 2))
        self.patterns = nn.Parameter(torch.randn(patterns, self.width))
        self.adapter = MLP(self.width, self.width, self.width)
        start_constant(self.box_head.last, torch.tensor([0.0, 0.0, -2.0, -2.0]))

    def start(self, images: int, position: Position) -> Queries:
        points = self.queries
        encodings = [points, self.adapter(sine_yx(points, self.width)), position(points)]
        content = self.patterns[:, None].expand(images, -1, len(points), -1).flatten(1, 2)
        return Queries(content, torch.cat(encodings, dim=1).repeat(images, len(self.patterns), 1))

    def step(self, index: int, queries: Queries, memory: Memory) -> tuple[Queries, Prediction]:
        point, pos, cross_pos = queries.reference.split([2, self.width, 2 * self.width], dim=-1)
        content = self.layers[index](queries.content, pos, cross_pos, memory)
        origin = F.pad(logit(point, 1e-5), (0, 2))
        return queries._replace(content=content), self.predict(content, origin)
