"""Kaldi's features and numerators as a PyTorch dataset, for any training loop."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import Dataset

from lfmmi.data.corpus import log_skips
from lfmmi.data.sources.kaldi.directory import read_split
from lfmmi.data.sources.kaldi.options import KaldiOptions
from lfmmi.data.sources.kaldi.supervision import Experiment, Numerators
from lfmmi.files.keyed import refuse
from lfmmi.files.text import StrPath
from lfmmi.graphs.graph import Graph


class ScpDataset(Dataset[tuple[Tensor, Graph]]):
    """Kaldi's features and numerator graphs as a PyTorch dataset, for a training loop of your own.

    An item is a pair of (frames, dims) features and a `Graph`, read from disk when it is asked for.

    Args:
        features: `feats.scp`.
        numerators: an scp file or archive of FSTs, a pattern such as `fst.*.scp`, or a list.
        lengths: `utt2num_frames`. Without it, every matrix's header is read once.
        transition_model, normalization: for training graphs, whose labels are transition ids.
        cmvn: `cmvn.scp`, by the speakers of `utt2spk` or by utterance. Means are subtracted.
        norm_vars: whether `cmvn` normalises variances too.

    Attributes:
        ids: the utterances, sorted.
        lengths: (utterances,) their frames, for a sampler.
        skipped: the utterances with no numerator or no statistics, each with its reason.
    """

    def __init__(
        self,
        features: StrPath,
        numerators: StrPath | Sequence[StrPath],
        lengths: StrPath | None = None,
        *,
        transition_model: StrPath | None = None,
        normalization: StrPath | None = None,
        cmvn: StrPath | None = None,
        utt2spk: StrPath | None = None,
        norm_vars: bool = False,
    ) -> None:
        options = KaldiOptions(
            numerators=numerators,
            transition_model=transition_model,
            normalization=normalization,
            cmvn="mean_variance" if norm_vars else "mean",
        )
        given = {
            "feats.scp": features,
            "utt2num_frames": lengths,
            "cmvn.scp": cmvn,
            "utt2spk": utt2spk,
        }
        files = {name: Path(path) for name, path in given.items() if path is not None}
        graphs = Numerators(options, Experiment(options), refuse)
        split = read_split("train", files, options, graphs, refuse)
        log_skips(str(features), split.skipped)
        assert split.features is not None and split.numerators is not None
        self._features, self._numerators = split.features, split.numerators
        self.ids, self.lengths, self.skipped = split.ids, split.num_frames, split.skipped

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> tuple[Tensor, Graph]:
        return torch.from_numpy(self._features[index]), self._numerators[index]
