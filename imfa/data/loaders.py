"""Batches. A training batch depends only on the seed and the iteration, so a resumed run sees
what an unbroken one would, with any number of workers."""

import itertools
import logging
import os
import signal
import threading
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

logger = logging.getLogger(__name__)


class Mapper(Protocol):
    def samples(self, dataset: Dataset) -> list[Record]: ...

    def __call__(self, sample: Record, /) -> dict[str, Any]: ...


def _outlive_sigterm(_: int) -> None:
    """A scheduler signals every process, and a worker's death would break the step that is to be
    saved. So a worker obeys only its parent."""

    def wait() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != os.getppid():
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=wait, daemon=True).start()


class _Mapped(data.Dataset):
    """Indexed by a sample's number and the seed of its augmentation.

    Up to `max_unreadable` images may be damaged. The next sample then stands in for each.
    """

    def __init__(self, samples: list[Record], mapper: Mapper, max_unreadable: int = 0) -> None:
        self.samples, self.mapper = DatasetFromList(samples, copy=False), mapper
        self.max_unreadable = max_unreadable

    def __getitem__(self, key: tuple[int, list[int]]) -> tuple[dict[str, Any] | None, list[str]]:
        """Errors are returned: raised here, they would come wrapped in a worker's traceback."""
        faults: list[str] = []
        for offset in range(len(self.samples)):
            np.random.seed(key[1])  # Detectron2's augmentations draw from the global generator
            try:
                return self.mapper(self.samples[(key[0] + offset) % len(self.samples)]), faults
            except UserError as error:
                faults.append(str(error))
            if len(set(faults)) > self.max_unreadable:
                break
        return None, faults

    def batches(self, keys: Iterable[list[Any]], workers: int) -> Iterator[Inputs]:
        workers = max(0, min(workers, len(os.sched_getaffinity(0)) - 1))
        loader = data.DataLoader(
            self,
            batch_sampler=keys,
            num_workers=workers,
            # A spawned process would spawn its workers too, and each would import everything.
            multiprocessing_context="fork" if workers else None,
            collate_fn=list,
            pin_memory=torch.cuda.is_initialized(),
            worker_init_fn=_outlive_sigterm,
        )
        skipped: set[str] = set()
        for batch in loader:
            for sample, faults in batch:
                for fault in faults:
                    if sample is None or len(skipped | {fault}) > self.max_unreadable:
                        raise UserError(f"{fault}. `imfa check-data` lists all damaged images")
                    if fault not in skipped:
                        logger.warning(f"Skipping an image: {fault}")
                    skipped.add(fault)
            yield [sample for sample, _ in batch]


class TrainLoader:
    """An epoch shows each sample once, and fills its last batch from its first.

    Args:
        group_by_aspect: keep landscape and portrait images apart, which saves padding.
        max_unreadable: how many damaged images each process may skip before it stops the run.
    """

    def __init__(
        self,
        dataset: Dataset,
        mapper: Mapper,
        total_batch_size: int,
        num_workers: int,
        group_by_aspect: bool = False,
        max_unreadable: int = 10,
    ) -> None:
        if total_batch_size < 1 or total_batch_size % comm.get_world_size():
            raise UserError(
                f"dataloader.train.total_batch_size is {total_batch_size}, which is not a positive"
                f" multiple of the {comm.get_world_size()} processes"
            )
        samples = mapper.samples(dataset)
        self._groups = np.array([group_by_aspect and s["width"] > s["height"] for s in samples])
        self._mapped = _Mapped(samples, mapper, max_unreadable)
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
