"""A decoding graph, and its file: a NumPy archive of the arcs with a JSON header."""

from __future__ import annotations

import json
import zipfile
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lfmmi.errors import InputError, check_format
from lfmmi.files.atomic import atomic_path
from lfmmi.files.missing import unreadable
from lfmmi.files.text import StrPath
from lfmmi.graphs.fst import Fst
from lfmmi.lang.lang import Lang

FORMAT = 1
_INDICES = ("src", "dst", "ilabel", "olabel")
_ARRAYS = (*_INDICES, "cost", "final_cost")
_HEADER = ("words", "num_classes", "topology", "fillers", "fingerprint", "missing_words")


@dataclass(frozen=True, eq=False, repr=False)
class DecodingGraph:
    """A transducer from score columns to words.

    Attributes:
        fst: input label k reads column k - 1, and output label k is `words[k - 1]`.
        topology: "chain" or "ctc", where a word's label is on its last token's first frame, or
            "kaldi", where it is somewhere near the word.
        fillers: the columns that belong to no word: silence, the separator and the blank.
        fingerprint: the `columns_fingerprint` of the `Lang` that it was built from.
        missing_words: the LM's words that could not be spelt, and so are left out.
    """

    fst: Fst
    words: list[str]
    num_classes: int
    topology: str
    fillers: list[int] = field(default_factory=list)
    fingerprint: str | None = None
    missing_words: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        # The decoder indexes with these unchecked.
        fst = self.fst
        limits = (fst.num_states, fst.num_states, self.num_classes + 1, len(self.words) + 1)
        if not 0 <= fst.start < fst.num_states:
            raise InputError("The decoding graph is empty. Build it again.")
        for name, limit in zip(_INDICES, limits, strict=True):
            values = getattr(fst, name)
            in_range = values.min(initial=0) >= 0 and values.max(initial=0) < limit
            if values.shape != fst.cost.shape or not in_range:
                raise InputError(f"The decoding graph's {name} is out of range. Build it again.")

    @property
    def num_states(self) -> int:
        return self.fst.num_states

    @property
    def num_arcs(self) -> int:
        return self.fst.num_arcs

    @property
    def coverage(self) -> str:
        """A sentence on how many of the LM's words the graph holds."""
        missing = self.missing_words
        text = f"{len(self.words):,} of the LM's {len(self.words) + len(missing):,} words"
        if not missing:
            return text
        return f"{text}; no spelling for {', '.join(missing[:10])}{', ...' * (len(missing) > 10)}"

    def check_model(self, num_classes: int, lang: Lang | None = None) -> None:
        """Refuse a model whose score columns are not those that the graph reads."""
        if num_classes != self.num_classes:
            raise InputError(
                f"The decoding graph reads {self.num_classes} classes and the model gives "
                f"{num_classes}. Use a graph that was built for this model."
            )
        if lang and self.fingerprint and self.fingerprint != lang.columns_fingerprint:
            raise InputError(
                "The decoding graph was built for other units than the model's. "
                "Build one for this checkpoint with `lfmmi graph`."
            )

    def save(self, path: StrPath) -> None:
        header = {"format": FORMAT, "start": self.fst.start}
        header.update({name: getattr(self, name) for name in _HEADER})
        arrays = {name: getattr(self.fst, name) for name in _ARRAYS}
        with atomic_path(path) as partial, partial.open("wb") as file:
            np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)

    @classmethod
    def load(cls, path: StrPath) -> DecodingGraph:
        try:
            with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
                header = json.loads(archive["header"].tobytes())
                check_format("It", header["format"], FORMAT)
                arrays: dict[str, Any] = {name: archive[name] for name in _ARRAYS}
                fst = Fst(header["start"], **arrays)
            return cls(fst, **{name: header[name] for name in _HEADER})
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except OSError as error:
            raise unreadable(path, error) from None
        except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError):
            raise InputError(
                f"{path}: not a decoding graph, or a damaged one. Make one with `lfmmi graph`. "
                "Kaldi's HCLG.fst needs decode.transition_model=FILE too."
            ) from None

    def __repr__(self) -> str:
        size = f"states={self.num_states}, arcs={self.num_arcs}"
        return f"DecodingGraph({size}, words={len(self.words)})"
