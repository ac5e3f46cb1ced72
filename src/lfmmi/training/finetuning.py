"""`finetune_from`: a trained system, extended to new data, with all that it has learnt."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lfmmi.data.corpus import Corpus
from lfmmi.errors import InputError
from lfmmi.files.atomic import is_stream
from lfmmi.lang.config import LangConfig
from lfmmi.lang.extension import extend_lang, moved_columns
from lfmmi.lang.lang import Lang
from lfmmi.lang.lexicon import Entries, Lexicon
from lfmmi.lang.phone_sets import PhoneMatcher
from lfmmi.lang.units.phones import Phones
from lfmmi.lm.mix import mix_lms
from lfmmi.lm.ngram import ArpaLm
from lfmmi.models.checkpoint import System, load_checkpoint
from lfmmi.models.specs import with_overrides
from lfmmi.models.table import portable_spec
from lfmmi.recognizer.searches import DecodeConfig, merge_settings
from lfmmi.support.settings import configured
from lfmmi.text.normalize import normalize_text
from lfmmi.text.words import Compounds, in_case, is_tag, split_words
from lfmmi.training.config import SystemConfig
from lfmmi.training.differences import differences
from lfmmi.training.state_cache import cached_state, file_digest, text_digest

logger = logging.getLogger(__name__)

_LANG_SETTINGS = {"phones": ("lexicon", "g2p"), "words": ("vocab_size",)}
# A new unit scores this far below the mean of the old ones, so it takes under 1% from them.
_NEW_UNIT_HANDICAP = 5.0


class Source:
    """The system that a run goes on from, and what the run's settings change in it."""

    def __init__(self, config: SystemConfig) -> None:
        assert config.finetune_from is not None
        self.system = system = load_checkpoint(config.finetune_from)
        self._config, self._lang = config, system.lang
        self._name = f"finetune_from={config.finetune_from}"
        features = asdict(system.features)
        wanted = {
            key: value for key, value in config.features.items() if value not in ("auto", None)
        }
        has_no_mean = features["normalize"] == "running_mean" or features["kind"] == "waveform"
        if has_no_mean and wanted.get("normalize") == "mean":  # As many recipes have it.
            logger.warning("%s keeps features.normalize=%s.", self._name, features["normalize"])
            del wanted["normalize"]
        if changed := differences(features, features | wanted, "features"):
            raise InputError(
                f"{self._name} keeps its features ({'; '.join(changed)}). Drop those settings."
            )
        chosen = dict(config.model)
        if not chosen.get("encoder"):  # A language model has none.
            chosen.pop("encoder", None)
        self.spec = with_overrides(system.spec, chosen)
        self._changes = differences(system.spec, portable_spec(self.spec), "model")
        if any(line.partition(":")[0].endswith((".kind", ".name")) for line in self._changes):
            raise self._does_not_fit()

    def texts(self, corpus: Corpus, compounds: Compounds | None) -> list[str]:
        """The training transcripts, in the one case that the model writes, if it has only one."""
        assert corpus.train is not None
        case = self._lang.case if self._lang else None
        texts = corpus.train.texts
        return [
            " ".join(word if is_tag(word) else in_case(word, case) for word in split_words(text))
            for text in (map(compounds.join, texts) if compounds else texts)
        ]

    def lang(self, corpus: Corpus, cache_dir: Path | None, normalized: bool) -> Lang | None:
        """Its units, with those that the corpus needs. None if it has imported graphs."""
        if (self._lang is None) != (corpus.denominator is not None):
            raise InputError(
                f"{self._name}: give data.denominator and its numerators if, and only if, that "
                "model was trained on imported graphs. init_from takes the encoder alone."
            )
        if self._lang is None:
            if corpus.num_classes != self.system.num_classes:
                raise InputError(
                    f"{self._name} has {self.system.num_classes} pdfs, and these graphs have "
                    f"{corpus.num_classes}. Make them with its tree, or use init_from."
                )
            return None
        old, options = self._lang, self._config.lang
        used = {key: options[key] for key in _LANG_SETTINGS.get(old.kind, ()) if key in options}
        if idle := [f"lang.{key}" for key in options if key not in used]:
            logger.warning("%s keeps its %s. Ignoring %s.", self._name, old.kind, ", ".join(idle))
        config = configured(LangConfig, "lang", used)
        path = config.lexicon or (str(corpus.lexicon) if corpus.lexicon else None)

        def extended() -> dict[str, Any]:
            entries, compounds = Entries(), old.units.compounds
            if path and isinstance(old.units, Phones):
                lexicon = Lexicon.read(path)
                entries = lexicon.entries
                if normalized:
                    entries, joined = lexicon.normalized(normalize_text, old.units.lists)
                    compounds = Compounds(joined | compounds.words)
                words = list(entries)
                if not config.lexicon:  # The corpus's own was not asked for, so it replaces none.
                    words = [word for word in words if not old.units.lists(word)]
                entries = PhoneMatcher(old.units, entries, path, allow_new=True).entries(words)
            return extend_lang(
                old, self.texts(corpus, compounds), config, entries, compounds
            ).state_dict()

        if cache_dir is None or (path and is_stream(path)):
            return Lang.from_state_dict(extended())
        assert corpus.train is not None
        texts = text_digest(corpus.train.texts)
        sources = [old.fingerprint, texts, config, normalized, file_digest(path)]
        return Lang.from_state_dict(cached_state(cache_dir, "extended-lang", sources, extended))

    def decode(self) -> DecodeConfig:
        """Its decoding settings under the run's. A stored graph would lack the new words."""
        chosen, unused = dict(self._config.decode), dict(self.system.left_out)
        if self._lang is not None and (graph := self.system.decode.get("graph")):
            unused["graph"] = graph
            chosen.setdefault("graph", None)
        given = self._config.decode.keys()
        for key, name in unused.items():
            if not given & ({"lm", "graph"} if key in ("lm", "graph") else {key}):
                logger.warning(
                    "%s decoded with %s, which this run uses only if given as decode.%s.",
                    self._name,
                    name,
                    key,
                )
        return merge_settings(self.system.decode, chosen)

    def mixed_lm(self, new: ArpaLm, lang: Lang) -> ArpaLm:
        if (old := self.system.word_lm) is None:
            return new
        return mix_lms(old, new, self._config.finetune_lm_weight, lang.case)

    def copy_weights(self, system: System) -> None:
        """Give its weights to `system`, which was built from `spec` and `lang`."""
        weights, wanted = self.system.model.state_dict(), system.model.state_dict()
        if self._lang and system.lang and system.num_classes != self.system.num_classes:
            columns = torch.from_numpy(moved_columns(self._lang, system.lang))
            for name in weights.keys() & wanted.keys():
                if weights[name].shape != wanted[name].shape:
                    weights[name] = _widened(name, weights[name], columns, system.num_classes)
        if _shapes(weights) != _shapes(wanted):
            raise self._does_not_fit()
        if self._changes:
            logger.warning("The model differs from %s: %s.", self._name, "; ".join(self._changes))
        system.model.load_state_dict(weights)

    def _does_not_fit(self) -> InputError:
        return InputError(
            f"{self._name}: its weights do not fit this run's model "
            f"({'; '.join(self._changes) or 'it cannot take new units'}). Drop the model's "
            "settings, which come from the checkpoint, or use init_from for the encoder alone."
        )


def _widened(name: str, weight: Tensor, columns: Tensor, classes: int) -> Tensor:
    """`weight` (old classes, ...) with its rows at `columns` (old classes,) of (classes, ...)."""
    if weight.shape[:1] != columns.shape:
        return weight
    mean = weight.mean(0) - (_NEW_UNIT_HANDICAP if name.endswith("bias") else 0)
    return mean.expand(classes, *mean.shape).index_copy(0, columns, weight)


def _shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in weights.items()}
