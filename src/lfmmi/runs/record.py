"""What a run is made from, and how that has changed since an earlier start.

An input is compared by its content, so a moved corpus is the same corpus. Where either start has no
digest of it, as in a run of an earlier release, only the setting that names it can be compared.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from lfmmi.audio.features import FeatureConfig
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.inputs.augment import AugmentConfig
from lfmmi.data.sources.request import UNLABELED
from lfmmi.data.speech_data import SpeechData
from lfmmi.lang.config import LangConfig
from lfmmi.models.table import with_defaults
from lfmmi.recognizer.searches import DecodeConfig
from lfmmi.support.settings import as_list
from lfmmi.training.config import Settings
from lfmmi.training.differences import describe_change
from lfmmi.training.optim import OptimConfig, SchedulerConfig
from lfmmi.training.state_cache import file_digest, text_digest

# These say where and how a run is carried out, not which run it is.
_IGNORED_ON_RESUME = (
    "run_dir",
    "cache_dir",
    "overwrite",
    "imports",
    "memory_budget",
    "logger",
    "optimized_metric",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.strategy",
    "trainer.max_time",
    "trainer.profiler",
    "model.backend",
    "data.url",
    "data.download_dir",
    "data.allow_pipes",
    "loader.workers",
    "loader.prepare_jobs",
    "loader.max_skipped",
    "save.every_n_steps",
)
_SPLITS = {
    "data.train": "the training data",
    "data.val": "the validation data",
    "data.test": "the test data",
    "data.unlabeled": "the unlabeled audio",
}
_USES_OF_DATA = ("data.cmvn", "data.weights")  # They choose no utterances.
# The settings that name a file or folder, and what messages call it.
_FILES = {
    "finetune_from": "the source model",
    "init_from": "the source model",
    "units_from": "the source model",
    "chunks.checkpoint": "the model that aligns",
    "model.encoder.name": "the pretrained encoder",
    "lang.lexicon": "the lexicon",
    "lang.sentencepiece_model": "the SentencePiece model",
    "data.denominator": "the denominator",
    "data.normalization": "the normalization FST",
    "data.transition_model": "the transition model",
    "decode.lm": "the LM",
    "decode.graph": "the decoding graph",
    "decode.transition_model": "the transition model",
    "decode.words": "the word list",
    "decode.rescore_lm": "the rescoring LM",
    "decode.token_lm": "the token LM",
    "decode.phrases": "the list of phrases",
}


class Change(NamedTuple):
    """One difference between two starts of a run.

    Attributes:
        key: the setting.
        in_place: whether the setting is the same, and only what it names has changed.
    """

    key: str
    text: str
    in_place: bool = False


@dataclass(frozen=True)
class RunRecord:
    """A run's plain settings, and a digest of each input by the key of its setting."""

    settings: Settings
    digests: Mapping[str, str] = field(default_factory=dict)

    def changes_since(self, earlier: RunRecord) -> list[Change]:
        old, new = _compared_settings(earlier.settings), _compared_settings(self.settings)
        by_content = [key for key in self.digests if key in earlier.digests]
        names = _SPLITS | _FILES
        changes = [
            Change(key, f"{names[key]} ({key}) has changed", old.get(key) == new.get(key))
            for key in by_content
            if self.digests[key] != earlier.digests[key]
        ]
        for key in old | new:
            before, now = old.get(key), new.get(key)
            chooses_utterances = key.startswith("data.") and key not in (*_FILES, *_USES_OF_DATA)
            if key == "data.unlabeled" and key not in by_content:  # Earlier releases had no digest.
                chooses_utterances = False
            # Naming a lexicon is itself a choice, even if it is the corpus's own.
            names_a_file = key in by_content and None not in (before, now)
            if names_a_file or (chooses_utterances and "data.train" in by_content):
                continue
            if before != now and not (is_within(key, *names, "data") and _has_moved(before, now)):
                changes.append(Change(key, describe_change(key, before, now)))
        return changes

    def completed_by(self, earlier: RunRecord) -> RunRecord:
        """With the earlier digest of each file that is still named, but can no longer be read."""
        old, new = _flattened(earlier.settings), _flattened(self.settings)
        kept = {
            key: digest for key, digest in earlier.digests.items() if old.get(key) == new.get(key)
        }
        return RunRecord(self.settings, kept | dict(self.digests))


def current_record(settings: Settings, data: SpeechData | None) -> RunRecord:
    """Hash the inputs that can be read. Call it before `data` is bound to a model."""
    flat = _flattened(settings)
    paths = {key: flat.get(key) for key in _FILES}
    digests = {}
    if data is not None:
        splits = data.fingerprints()
        digests["data.train"] = splits.pop("train", "none")
        digests["data.val"] = splits.pop("val", "none")
        digests["data.unlabeled"] = splits.pop(UNLABELED, "none")
        digests["data.test"] = text_digest(sorted(map(" ".join, splits.items())))
        paths["lang.lexicon"] = paths["lang.lexicon"] or data.corpus.lexicon
        if paths["decode.lm"] == "corpus":
            paths["decode.lm"] = data.corpus.word_lm
    for key, path in paths.items():
        if path is not None and (digest := file_digest(str(path).removeprefix("hf:"))):
            digests[key] = digest
    return RunRecord(settings, digests)


def is_within(key: str, *sections: str) -> bool:
    """Whether a dotted key is one of these, or lies under one."""
    return any(key == section or key.startswith(f"{section}.") for section in sections)


def _compared_settings(settings: Settings) -> dict[str, Any]:
    """By dotted keys, with the defaults written out, since a stored run may be older than a key."""
    defaults: dict[str, Any] = {
        "finetune_lm_weight": 0.5,
        "report_audio": True,
        "optim": OptimConfig().own_settings(),
        "scheduler": SchedulerConfig().own_settings(),
        "features": asdict(FeatureConfig()),
        "loader": asdict(LoaderConfig()),
        "augment": asdict(AugmentConfig()),
    }
    if not settings.get("finetune_from"):  # Otherwise their defaults are the checkpoint's.
        defaults["model"] = with_defaults({"kind": "chain", **settings["model"]})
        defaults["lang"] = asdict(LangConfig())
        defaults["decode"] = asdict(DecodeConfig())
    flat = _flattened(defaults) | _flattened(settings)
    return {key: value for key, value in flat.items() if not is_within(key, *_IGNORED_ON_RESUME)}


def _flattened(settings: Settings, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= _flattened(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = list(value) if isinstance(value, tuple) else value
    return flat


def _has_moved(before: Any, now: Any) -> bool:
    """Whether files are gone from their old place, so that the new ones cannot be compared."""
    old_paths, new_paths = as_list(before), as_list(now)
    if not all(isinstance(path, str) for path in (*old_paths, *new_paths)):
        return False
    return not any(map(os.path.exists, old_paths)) and all(map(os.path.exists, new_paths))
