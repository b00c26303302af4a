"""Batches. A training batch depends only on the seed and the iteration, so a resumed run sees
what an unbroken one would, with any number of workers."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import numpy as np
import torch
from detectron2.data import DatasetFromList
from detectron2.utils import comm
from torch.utils import data

from imfa.data.coco import Dataset, Record
from imfa.errors import UserError
from imfa.modeling.base import Inputs


class Mapper(Protocol):
    def samples(self, dataset: Dataset) -> list[Record]: ...

    def __call__(self, sample: Record, /) -> dict[str, Any]: ...


class _Mapped(data.Dataset):
    """Indexed by a sample's number and the seed of its augmentation."""

    def __init__(self, samples: list[Record], mapper: Mapper) -> None:
        self.samples, self.mapper = DatasetFromList(samples, copy=False), mapper

    def __getitem__(self, key: tuple[int, list[int]]) -> dict[str, Any] | UserError:
        np.random.seed(key[1])  # Detectron2's augmentations draw from the global generator
        try:
            return self.mapper(self.samples[key[0]])
        except UserError as error:
            return error  # raised here, it would reach the user wrapped in a worker's traceback

    def batches(self, keys: Iterable[list[Any]], workers: int) -> Iterator[Inputs]:
        workers = min(workers, (os.cpu_count() or 1) - 1)
        options: dict[str, Any] = {"collate_fn": list, "pin_memory": torch.cuda.is_initialized()}
        for batch in data.DataLoader(self, batch_sampler=keys, num_workers=workers, **options):
            for sample in batch:
                if isinstance(sample, UserError):
                    raise sample
            yield batch


class TrainLoader:
    """An epoch shows each sample once, and fills its last batch from its first.

    Args:
        group_by_aspect: keep landscape and portrait images apart, which saves padding.
    """

    def __init__(
        self,
        dataset: Dataset,
        mapper: Mapper,
        total_batch_size: int,
        num_workers: int,
        group_by_aspect: bool = False,
    ) -> None:
        if total_batch_size < 1 or total_batch_size % comm.get_world_size():
            raise UserError(
                f"dataloader.train.total_batch_size is {total_batch_size}, which is not a positive"
                f" multiple of the {comm.get_world_size()} processes"
            )
        samples = mapper.samples(dataset)
        self._groups = np.array([group_by_aspect and s["width"] > s["height"] for s in samples])
        self._mapped = _Mapped(samples, mapper)
        self.batch_size, self.workers = total_batch_size, num_workers
        self.epoch_length = -(-len(samples) // total_batch_size)

    def batches(self, seed: int, start: int) -> Iterator[Inputs]:
        """This process's share of each batch from iteration `start` on, without end."""
        return self._mapped.batches(self._keys(seed, start), self.workers)

    def _keys(self, seed: int, start: int) -> Iterator[list[Any]]:
        for epoch in itertools.count(start // self.epoch_length):
            rng = np.random.default_rng([seed, epoch])
            order = rng.permutation(len(self._groups))
            order = order[np.argsort(self._groups[order], kind="stable")]
            batches = rng.permutation(np.resize(order, (self.epoch_length, self.batch_size)))
            for step, batch in enumerate(batches.tolist(), epoch * self.epoch_length):
                if step >= start:
                    keys = [(index, [seed, step, slot]) for slot, index in enumerate(batch)]
                    yield keys[comm.get_rank() :: comm.get_world_size()]


class TestLoader:
    """This process's share of the batches, in order."""

    def __init__(self, dataset: Dataset, mapper: Mapper, batch_size: int, num_workers: int) -> None:
        samples = mapper.samples(dataset)
        keys = [(index, [0]) for index in range(len(samples))]
        batches = [keys[start : start + batch_size] for start in range(0, len(keys), batch_size)]
        self._batches = batches[comm.get_rank() :: comm.get_world_size()]
        self._mapped, self.workers = _Mapped(samples, mapper), num_workers

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Inputs]:
        return self._mapped.batches(self._batches, self.workers)
