"""The settings of batching and loading."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lfmmi.data.batching.allowed_lengths import choose_lengths
from lfmmi.data.batching.limits import BatchLimits, Integers
from lfmmi.data.batching.sampler import LengthSampler
from lfmmi.errors import InputError
from lfmmi.support.settings import check_choice, check_flag, check_integer, check_number

# With no size given, a small corpus gets smaller batches, so that an epoch has enough updates.
_WANTED_BATCHES = 100
_MIN_FRAMES_PER_BATCH = 1000

MAX_SKIPPED = 0.5


@dataclass(frozen=True)
class LoaderConfig:
    """The `loader.*` settings: how utterances become batches.

    Attributes:
        max_frames: The size of a batch, in frames of 10 ms with padding, on each device. Lower it
            if memory runs out. Longer utterances are not trained on. For plain text it counts
            tokens. If neither this nor `batch_size` is set, a batch is a hundredth of the corpus:
            at least 1000 frames, and at most `default_max_frames`.
        batch_size: The size of a batch, in utterances. It may also be Kaldi's rules by length, such
            as `150=128,64/300=64,32`.
        allowed_lengths: A list of the only lengths, in frames, that training utterances may have,
            or how many such lengths to choose. Batches then need no padding.
        length_fit: How an utterance reaches an allowed length. `pad` repeats its quietest frames,
            and `speed` first changes its speed by up to 12%.
        workers: How many processes load batches. `null` is none on CPU, and up to four for a GPU.
        prepare_jobs: How many processes compute the cached features and graphs. `null` is one for
            each core.
        train_subset: How many training utterances, without augmentation, give the `train/` metrics.
        on_the_fly: Compute features for every batch, instead of caching them on disk.
        decode_subset: How many validation utterances are decoded for `val/wer`. `null` is all.
        default_max_frames: The largest batch when no size is set. `lfmmi train` raises it to 20,000
            on a GPU of 16 GB or more.
        max_skipped: Training is refused if more than this share of the utterances, or of their
            audio, cannot be used. 1 accepts any.
        relabel_every: After how many epochs the model labels `data.unlabeled` again. `null`
            keeps the first labels.
        transcribed_share: With `data.unlabeled`, the least share of an epoch's audio that has
            transcripts. Those utterances are repeated as often as that takes.
    """

    max_frames: int | None = None
    batch_size: int | str | None = None
    allowed_lengths: int | Sequence[int] | None = None
    length_fit: str = "pad"
    workers: int | None = None
    prepare_jobs: int | None = None
    train_subset: int = 200
    on_the_fly: bool = False
    decode_subset: int | None = 500
    default_max_frames: int = 5000
    max_skipped: float = MAX_SKIPPED
    relabel_every: int | None = 3
    transcribed_share: float = 0.15

    def __post_init__(self) -> None:
        check_integer("loader.default_max_frames", self.default_max_frames, 1)
        try:
            self.limits()
        except InputError as error:
            raise InputError(f"loader.{error}") from None
        if isinstance(self.allowed_lengths, list | tuple) and self.allowed_lengths:
            for length in self.allowed_lengths:
                check_integer("A length in loader.allowed_lengths", length, 1, 10_000_000)
            object.__setattr__(self, "allowed_lengths", tuple(self.allowed_lengths))
        elif self.allowed_lengths is not None:
            check_integer("loader.allowed_lengths", self.allowed_lengths, 1, 10_000)
        check_choice("loader.length_fit", self.length_fit, ("pad", "speed"))
        if self.length_fit == "speed" and self.allowed_lengths is None:
            raise InputError("loader.length_fit=speed needs loader.allowed_lengths. Try 30.")
        for name, least in (("workers", 0), ("prepare_jobs", 1), ("decode_subset", 1)):
            if (value := getattr(self, name)) is not None:
                check_integer(f"loader.{name}", value, least)
        check_integer("loader.train_subset", self.train_subset, 1)
        check_flag("loader.on_the_fly", self.on_the_fly)
        check_number("loader.max_skipped", self.max_skipped, 0, 1)
        if self.relabel_every is not None:
            check_integer("loader.relabel_every", self.relabel_every, 1)
        check_number("loader.transcribed_share", self.transcribed_share, 0, 0.9)

    def limits(self) -> BatchLimits:
        if self.max_frames is None and self.batch_size is None:
            return BatchLimits(self.default_max_frames)
        return BatchLimits(self.max_frames, self.batch_size)

    def longest_training_utterance(self, subsampling: int) -> float:
        """The most frames that still fit in a batch, once padded to an allowed length."""
        cap = self.limits().max_frames
        if isinstance(self.allowed_lengths, Sequence):
            fitting = [length for length in self.allowed_lengths if cap is None or length <= cap]
            return max(fitting, default=0)
        if cap is None:
            return math.inf
        # Lengths that are chosen for the corpus are whole output frames.
        return cap if self.allowed_lengths is None else cap - cap % subsampling

    def lengths_for(
        self, lengths: Integers, speeds: Sequence[float], subsampling: int
    ) -> Integers | None:
        """What `allowed_lengths` comes to, for (utterances,) lengths at their own speed."""
        if self.allowed_lengths is None:
            return None
        reached = np.ceil(lengths[:, None] / np.array([1, *speeds])).clip(1).astype(np.int64)
        if (cap := self.limits().max_frames) is not None:
            reached = reached.clip(max=max(1, cap - cap % subsampling))
        return choose_lengths(self.allowed_lengths, reached, subsampling)

    def sampler(self, lengths: Integers, seed: int = 0) -> LengthSampler:
        """The training batches for (utterances, speeds) lengths, none of them over the cap."""
        cap = self.limits().max_frames
        if self.max_frames is None and self.batch_size is None:
            share = int(lengths.mean(1).sum()) // _WANTED_BATCHES
            cap = min(max(share, _MIN_FRAMES_PER_BATCH), self.default_max_frames)
            lengths = lengths.clip(max=cap)  # A longer utterance then has a batch to itself.
        return LengthSampler(
            lengths,
            max_frames=cap,
            batch_size=self.batch_size,
            equal_lengths=self.allowed_lengths is not None,
            seed=seed,
        )
