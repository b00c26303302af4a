"""Encoders, which the stage loops run one layer at a time."""

from torch import nn

from imfa.modeling.detr.layers import EncoderLayer, repeat, start_xavier
from imfa.modeling.detr.values import Memory
from imfa.modeling.layers import MLP


class AnchorEncoder(nn.Module):
    """Anchor DETR's, whose layers start as copies of one another."""

    def __init__(self, layer: EncoderLayer, depth: int) -> None:
        super().__init__()
        self.layers = repeat(layer, depth)

    def step(self, index: int, memory: Memory) -> Memory:
        return memory._replace(tokens=self.layers[index](memory))


class Encoder(AnchorEncoder):
    def __init__(self, layer: EncoderLayer, depth: int) -> None:
        super().__init__(layer, depth)
        start_xavier(self)


class DabEncoder(Encoder):
    """Each layer scales the positions by a function of its input."""

    def __init__(self, layer: EncoderLayer, depth: int) -> None:
        super().__init__(layer, depth)
        self.query_scale = MLP(*[layer.ffn.width] * 3)
        start_xavier(self.query_scale)

    def step(self, index: int, memory: Memory) -> Memory:
        scaled = memory._replace(pos=memory.pos * self.query_scale(memory.tokens))
        return super().step(index, scaled)._replace(pos=memory.pos)
