"""From batch specs to a loader, for the ranks and the device at hand."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import torch

from lfmmi.batch import Batch
from lfmmi.data.batching.limits import BatchLimits, Integers
from lfmmi.data.batching.sampler import fixed_batches
from lfmmi.data.batching.workers import TaskLoader, cores_per_rank
from lfmmi.data.dataset import BatchDataset, BatchSpec
from lfmmi.data.skipping import NOT_FINITE

if TYPE_CHECKING:
    import pytorch_lightning as pl

logger = logging.getLogger(__name__)

_GPU_WORKERS = 4


def rank_and_world_size(
    trainer: pl.Trainer | None, rank: int | None, world_size: int | None
) -> tuple[int, int]:
    """Those given, or else the trainer's, or else those of `torch.distributed`."""
    if trainer is not None:
        own_rank, own_size = trainer.global_rank, trainer.world_size
    elif torch.distributed.is_available() and torch.distributed.is_initialized():
        own_rank, own_size = torch.distributed.get_rank(), torch.distributed.get_world_size()
    else:
        own_rank, own_size = 0, 1
    return own_rank if rank is None else rank, world_size or own_size


def fixed_specs(
    groups: Sequence[Integers], lengths: Integers, limits: BatchLimits, rank: int, world_size: int
) -> list[BatchSpec]:
    """One rank's batches for evaluation. No batch holds rows of two `groups`."""
    specs = []
    for rows in filter(len, groups):
        shortest = rows.item(lengths[rows].argmin())
        for batch in fixed_batches(lengths[rows], limits, rank, world_size):
            if batch:
                specs.append(BatchSpec(rows[batch].tolist()))
            else:
                specs.append(BatchSpec([shortest], filler=True))
    return specs


def batch_loader(
    dataset: BatchDataset,
    specs: Iterable[BatchSpec],
    trainer: pl.Trainer | None,
    workers: int | None,
    finish: Callable[[tuple[Batch, list[int]]], Batch],
) -> TaskLoader:
    """Without a number of `workers`, there are some only for a GPU."""
    if trainer is None or trainer.strategy.root_device.type != "cuda":
        return TaskLoader(dataset, specs, workers=workers or 0, finish=finish)
    if workers is None:
        workers = min(_GPU_WORKERS, cores_per_rank(trainer.num_devices) - 1)
    work = partial(_make_for_gpu, dataset)
    return TaskLoader(work, specs, workers=workers, finish=finish, pin_memory=True)


@dataclass
class UnusableFeaturesLog:
    """Names each such utterance once. It runs in the main process, which outlives the workers."""

    reported: set[tuple[str, str]] = field(default_factory=set)

    def __call__(self, dataset: BatchDataset, made: tuple[Batch, list[int]]) -> Batch:
        batch, unusable_rows = made
        name = dataset.split.name
        for row in unusable_rows:
            key = dataset.split.ids[row]
            if (name, key) not in self.reported:
                self.reported.add((name, key))
                logger.warning(
                    "%s: %s has %s, and is not scored (%d so far).",
                    name,
                    key,
                    NOT_FINITE,
                    len(self.reported),
                )
        return batch


def _make_for_gpu(dataset: BatchDataset, spec: BatchSpec) -> tuple[Batch, list[int]]:
    """Also lay the graphs out for the kernels, here in the worker and not in the training step."""
    from lfmmi.kernels.triton import prepare

    batch, unusable = dataset(spec)
    if batch.numerators is not None:
        prepare(batch.numerators)
    return batch, unusable
