"""Batches of similar lengths, which depend only on the seed and the epoch.

Each epoch sorts the utterances by their length times a little noise, and cuts that order at
places that were fixed at the start. The places are chosen for the worst case, where every
utterance has its greatest length and noise. The k-th longest of any epoch is no longer than the
k-th longest of that case, so the cap always holds, and every epoch has the same number of steps.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from lfmmi.data.batching.limits import BatchLimits, Integers
from lfmmi.errors import InputError, check_format
from lfmmi.support.settings import check_integer

logger = logging.getLogger(__name__)

STATE_VERSION = 1
# Utterances whose lengths differ by less than this share can change places. It adds about half
# this share of padding.
_NOISE = 0.05


@dataclass(frozen=True)
class _Plan:
    """Batch b is `order[bounds[b] : bounds[b + 1]]`; `steps` is (steps, ranks), -1 for none."""

    order: Integers
    bounds: Integers
    steps: Integers

    def batch(self, number: int) -> list[int]:
        return [] if number < 0 else self.order[slice(*self.bounds[number : number + 2])].tolist()


class LengthSampler:
    """A batch sampler that groups utterances of similar length, and can resume within an epoch.

    It yields lists of indices, with every utterance exactly once in each epoch. In distributed
    training all processes (ranks) take the same number of steps. In one step of an epoch, a rank
    for which no batch is left gets an empty list.

    To be able to resume, call `advance` after each step. Loaders fetch ahead, so only the training
    loop knows what was used. Iteration starts after the steps that were so counted.

    Args:
        lengths: (utterances,), or (utterances, variants) when each epoch is to draw one variant,
            such as a speed, of each utterance. `variants` holds the draw.
        max_frames: a hard cap on a batch's size times its longest length.
        batch_size: a number of utterances, or Kaldi's rules by length: "150=128,64/300=64,32".
        equal_lengths: whether only utterances of one length may share a batch.
    """

    def __init__(
        self,
        lengths: ArrayLike,
        *,
        max_frames: int | None = None,
        batch_size: int | str | None = None,
        equal_lengths: bool = False,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        limits = BatchLimits(max_frames, batch_size)
        check_integer("seed", seed, 0)
        self._lengths = _checked_lengths(lengths, max_frames)
        self._groups = self._lengths if equal_lengths else limits.rule_of(self._lengths)
        # Only utterances of one group share a batch. If an utterance's variants fall in different
        # groups, drawing one freely would change the groups' sizes, and so the number of batches.
        # Such utterances take turns instead, with the others whose variants have the same groups.
        self._multi_group = np.flatnonzero((self._groups != self._groups[:, :1]).any(1))
        self._group_patterns = np.unique(
            self._groups[self._multi_group], axis=0, return_inverse=True
        )[1]
        self.seed, self.reshuffle = seed, True
        self._bounds = self._worst_case_bounds(limits)
        self._plan: _Plan | None = None
        self._start_epoch(0)
        self.set_rank(rank, world_size)

    @property
    def num_batches(self) -> int:
        """The batches of an epoch, over all ranks."""
        return len(self._bounds) - 1

    @property
    def fraction_done(self) -> float:
        return (self._steps_before + self._cursor) / (self._steps_before + len(self))

    def __len__(self) -> int:
        """This rank's steps in an epoch; in one that was resumed, those that were left."""
        return len(self._planned().steps)

    def __iter__(self) -> Iterator[list[int]]:
        plan = self._planned()
        return map(plan.batch, plan.steps[self._cursor :, self.rank])

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch, unless it is the current one."""
        if epoch != self.epoch:
            self._start_epoch(epoch)

    def set_rank(self, rank: int, world_size: int) -> None:
        """Share what is left of the epoch between `world_size` ranks."""
        check_integer("world_size", world_size, 1)
        check_integer("rank", rank, 0, world_size - 1)
        if self._plan is not None and world_size != self.world_size:
            self._resume(self._done(), self._steps_before + self._cursor)
        self.rank: int = rank
        self.world_size: int = world_size

    def advance(self) -> None:
        """Count one step as taken, by every rank."""
        self._cursor += 1

    def largest_batch(self) -> tuple[list[int], list[int]]:
        """The indices and variants of a batch with about the most padded frames of any epoch."""
        variants = self._lengths.argmax(1)
        order = np.argsort(-self._lengths.max(1), kind="stable")
        if len(self._multi_group):
            variants = self._draw_variants(0)
            order = np.lexsort((-_pick(self._lengths, variants), -_pick(self._groups, variants)))
        longest = _pick(self._lengths, variants)[order[self._bounds[:-1]]]
        number = int((longest * np.diff(self._bounds)).argmax())
        rows = order[slice(*self._bounds[number : number + 2])]
        return rows.tolist(), variants[rows].tolist()

    def state_dict(self) -> dict[str, Any]:
        """The position in the epoch. It can be loaded with other ranks, or another batch size."""
        return {
            "version": STATE_VERSION,
            "epoch": self.epoch,
            "steps": self._steps_before + self._cursor,
            "utterances": len(self._lengths),
            "done": torch.from_numpy(np.packbits(self._done())),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        check_format("The sampler's state", state["version"], STATE_VERSION)
        self._start_epoch(state["epoch"])
        done = self._done_before
        if state["utterances"] == len(done):
            done = np.unpackbits(state["done"].cpu().numpy(), count=len(done)).astype(bool)
        else:
            logger.warning(
                "The training set had %d utterances and now has %d, so epoch %d starts again.",
                state["utterances"],
                len(done),
                self.epoch + 1,
            )
        self._resume(done, state["steps"])

    def _start_epoch(self, epoch: int) -> None:
        check_integer("epoch", epoch, 0)
        self.epoch = int(epoch)
        self.variants = self._draw_variants(epoch)
        self._resume(np.zeros(len(self._lengths), bool), 0)

    def _resume(self, done: NDArray[np.bool_], steps: int) -> None:
        self._done_before, self._steps_before = done, steps
        self._cursor = 0
        self._plan = None

    def _done(self) -> NDArray[np.bool_]:
        """(utterances,) whether each has been used in this epoch."""
        done = self._done_before.copy()
        if self._cursor:
            plan = self._planned()
            taken = np.isin(np.arange(len(plan.bounds) - 1), plan.steps[: self._cursor])
            done[plan.order[taken.repeat(np.diff(plan.bounds))]] = True
        return done

    def _random(self, epoch: int, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, epoch if self.reshuffle else 0, purpose])

    def _draw_variants(self, epoch: int) -> Integers:
        size, choices = self._lengths.shape
        random = self._random(epoch, 0)
        variants = random.integers(choices, size=(size,))
        queue = np.lexsort((random.random(len(self._multi_group)), self._group_patterns.ravel()))
        variants[self._multi_group[queue]] = np.arange(len(queue)) % choices
        return variants

    def _worst_case_bounds(self, limits: BatchLimits) -> Integers:
        """Where batches begin and end if every utterance has its greatest length and noise."""
        names, numbers = np.unique(self._groups, return_inverse=True)
        longest = np.zeros(len(names), np.int64)
        np.maximum.at(longest, numbers.ravel(), self._lengths.ravel())
        groups = _pick(numbers.reshape(self._groups.shape), self._draw_variants(0))
        worst = np.minimum((self._lengths.max(1) * (1 + _NOISE)).astype(np.int64), longest[groups])
        worst[self._multi_group] = longest[groups[self._multi_group]]
        order = np.lexsort((-worst, -groups))
        return limits.cut(groups[order], worst[order])

    def _planned(self) -> _Plan:
        if self._plan is None:
            self._plan = self._make_plan()
        return self._plan

    def _make_plan(self) -> _Plan:
        random = self._random(self.epoch, 1)
        size, sizes = len(self._lengths), np.diff(self._bounds)
        keys = _pick(self._lengths, self.variants) * (1 + _NOISE * random.random(size))
        order = np.lexsort((-keys, -_pick(self._groups, self.variants)))
        # Shuffle within each batch.
        order = order[np.argsort(np.arange(len(sizes)).repeat(sizes) + random.random(size) / 2)]
        steps = self._deal(np.arange(len(sizes)))

        # On resuming, leave out the utterances that were already used.
        left = ~self._done_before[order]
        counts = np.add.reduceat(left, self._bounds[:-1], dtype=np.int64)
        # A step's -1, for no batch, picks the appended zero.
        left_in_step = np.append(counts, 0)[steps].sum(1)
        if ((left_in_step == 0) | (left_in_step == np.append(sizes, 0)[steps].sum(1))).all():
            steps = steps[left_in_step > 0]
        else:
            # The steps already taken were not these: the ranks or the batch size have changed.
            steps = self._deal(np.flatnonzero(counts))
        return _Plan(order[left], np.append(0, counts.cumsum()), steps)

    def _deal(self, batches: Integers) -> Integers:
        """(steps, ranks) batch numbers. A step's batches are neighbours, so of similar lengths."""
        padded = np.pad(batches, (0, -len(batches) % self.world_size), constant_values=-1)
        return self._random(self.epoch, 2).permutation(padded.reshape(-1, self.world_size))


def fixed_batches(
    lengths: Integers, limits: BatchLimits, rank: int = 0, world_size: int = 1
) -> list[list[int]]:
    """One rank's batches for evaluation, longest first; an empty one keeps it in step.

    The batches themselves are the same on any number of ranks.
    """
    order = np.argsort(-lengths, kind="stable")
    bounds = limits.cut(limits.rule_of(lengths[order]), lengths[order])
    count = len(bounds) - 1
    numbers = range(rank, count + -count % world_size, world_size)
    return [order[slice(*bounds[n : n + 2])].tolist() if n < count else [] for n in numbers]


def _pick(table: Integers, variants: Integers) -> Integers:
    """Each utterance's entry, (utterances,), of an (utterances, variants) table."""
    return table[np.arange(len(table)), variants]


def _checked_lengths(lengths: ArrayLike, max_frames: int | None) -> Integers:
    table = np.asarray(lengths)
    if (
        table.ndim not in (1, 2)
        or not table.size
        or table.dtype.kind not in "iu"
        or table.min() < 0
    ):
        raise InputError("The sampler needs at least one length, and whole numbers of 0 or more.")
    table = table.astype(np.int64).reshape(len(table), -1)
    if max_frames is not None and table.max() > max_frames:
        raise InputError(
            f"Utterance {table.max(1).argmax()} has {table.max()} frames, more than max_frames "
            f"({max_frames}). Raise max_frames, or leave it out."
        )
    return table
