"""Everything about a trained model but its network. It needs no torch."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from lfmmi.audio.features import FeatureConfig
from lfmmi.files.text import read_lines
from lfmmi.graphs.graph import Graph
from lfmmi.lang.lang import Lang
from lfmmi.lang.word_style import WordStyle
from lfmmi.lm.load import read_word_lm
from lfmmi.lm.ngram import ArpaLm
from lfmmi.models.provenance import Provenance, portable_name

# The `decode.*` settings that name a file which a stored description does not hold.
_EXTERNAL_FILES = ("lm", "graph", "transition_model", "words", "rescore_lm", "token_lm")


@dataclass(frozen=True)
class Traits:
    """What a network declares about its scores. `Model` explains each. The defaults are CTC's."""

    subsampling: int
    searches: tuple[str, ...] = ("greedy", "beam", "graph")
    beam_settings: tuple[str, ...] = ()
    scores_classes: bool = True
    context: tuple[int, int] | None = None  # `Model.input_context`


@dataclass(eq=False)
class Description:
    """What it takes to get from audio to a network's input, and from its scores to words.

    Attributes:
        spec: the network's kind and options, as `models.table.build_model` takes them.
        lang: None if the graphs were imported.
        word_lm: the default LM for graph decoding.
        decode: the default `decode.*` settings.
        normalize_text: whether the training transcripts were normalised.
        left_out: the `decode.*` files that training had and storing dropped, by their names.
    """

    spec: dict[str, Any]
    features: FeatureConfig
    num_classes: int
    lang: Lang | None
    denominator: Graph | None
    word_lm: ArpaLm | None
    decode: dict[str, Any]
    normalize_text: bool
    traits: Traits = field(kw_only=True)
    provenance: Provenance = field(default_factory=Provenance, kw_only=True)
    left_out: dict[str, str] = field(default_factory=dict, kw_only=True)

    @property
    def subsampling(self) -> int:
        return self.traits.subsampling

    @property
    def frame_seconds(self) -> float:
        """The time from one output frame to the next."""
        return self.features.frame_shift * self.subsampling

    def with_own_lm(self) -> Self:
        """A shallow copy whose `word_lm` is the model that `decode.lm` names, if it names one."""
        held = copy.copy(self)
        if path := self.decode.get("lm"):
            style = None if self.lang is None else WordStyle.of_lang(self.lang)
            held.word_lm = read_word_lm(path, order=self.decode.get("lm_order", 3), style=style)
            held.decode = self.decode | {"lm": None}
            if self.decode.get("method", "auto") == "auto":
                held.decode["method"] = "graph"
            held.left_out = {key: name for key, name in self.left_out.items() if key != "lm"}
        return held

    def external_files(self) -> dict[str, str]:
        """The `decode.*` files that `state_dict` leaves out, by their names without a folder."""
        return {
            key: portable_name(self.decode[key]) for key in _EXTERNAL_FILES if self.decode.get(key)
        }

    def state_dict(self) -> dict[str, Any]:
        """Plain values and arrays that depend on no path. `traits` belong with the network."""
        external = self.external_files()
        decode = self.decode | dict.fromkeys(external)
        if "graph" in external and self.lang is None:
            decode["method"] = "auto"  # With imported graphs, no search is left.
        if isinstance(path := decode.get("phrases"), str):
            decode["phrases"] = [line for _, line in read_lines(path)]
        parts = {"lang": self.lang, "denominator": self.denominator, "word_lm": self.word_lm}
        return {
            "model": self.spec,
            "features": asdict(self.features),
            "num_classes": self.num_classes,
            "decode": decode,
            "normalize_text": self.normalize_text,
            "provenance": asdict(self.provenance),
            "left_out": self.left_out | external,
            **{name: None if part is None else part.state_dict() for name, part in parts.items()},
        }


def restored_fields(state: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `Description`, but for `traits`, from its `state_dict`."""

    def restored(cls: Any, name: str) -> Any:
        return None if state[name] is None else cls.from_state_dict(state[name])

    return {
        "spec": state["model"],
        "features": FeatureConfig(**state["features"]),
        "num_classes": state["num_classes"],
        "lang": restored(Lang, "lang"),
        "denominator": restored(Graph, "denominator"),
        "word_lm": restored(ArpaLm, "word_lm"),
        "decode": state["decode"],
        "normalize_text": state["normalize_text"],
        "provenance": Provenance(**state["provenance"]),
        "left_out": state["left_out"],
    }
