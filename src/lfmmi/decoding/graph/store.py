"""A decoding graph with its LM, and the file that holds them both."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from lfmmi.decoding.graph.arc_table import ARC, ArcTable
from lfmmi.decoding.graph.look_ahead import BRANCH, NO_LM, LookAhead
from lfmmi.decoding.graph.migrations import is_graph_archive, read_graph_archive
from lfmmi.errors import InputError, check_format
from lfmmi.files.array_file import map_arrays, save_arrays
from lfmmi.files.atomic import atomic_path
from lfmmi.files.missing import unreadable
from lfmmi.files.text import StrPath
from lfmmi.graphs.fst import Fst
from lfmmi.lm.automaton import Automaton
from lfmmi.lm.ngram import ArpaLm
from lfmmi.text.words import Vocabulary

if TYPE_CHECKING:
    from lfmmi.lang.lang import Lang

FORMAT = 3
_KIND = "decoding graph"
_VALUES = ("words", "num_classes", "topology", "fillers", "fingerprint", "missing_words")
_LM_PREFIX = "lm."


@dataclass(frozen=True, eq=False, repr=False)
class DecodingGraph:
    """A transducer from score columns to words. Nothing in it changes, so threads can share it.

    Attributes:
        table: input label k reads column k - 1, and output label k is `words[k - 1]`.
        topology: "chain" or "ctc", where a word's label is on its last token's first frame, or
            "kaldi", where it is somewhere near the word.
        fillers: the columns that belong to no word: silence, the separator and the blank.
        fingerprint: the `columns_fingerprint` of the `Lang` that it was built from.
        missing_words: the LM's words that are OOV to the model, and so are left out.
        lm: what the search applies. None if the arcs have all the costs, as in Kaldi's graphs.
    """

    table: ArcTable
    words: list[str]
    num_classes: int
    topology: str
    fillers: list[int] = field(default_factory=list)
    fingerprint: str | None = None
    missing_words: list[str] = field(default_factory=list)
    lm: ArpaLm | None = None
    look_ahead: LookAhead = field(default_factory=LookAhead.empty)

    def __post_init__(self) -> None:
        # Mapped arrays are read-only, and numba would compile the search again for any others.
        for array in (self.table.first, self.table.arcs, *self.look_ahead):
            array.flags.writeable = False

    @property
    def automaton(self) -> Automaton:
        return NO_LM if self.lm is None else self.lm.automaton

    @cached_property
    def max_children(self) -> int:
        """Of any branch of the lexicon tree."""
        return int(self.look_ahead.branches["num_children"].max(initial=0))

    @cached_property
    def labels(self) -> dict[str, int]:
        return dict(zip(self.words, range(1, len(self.words) + 1), strict=True))

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.labels)

    @property
    def fst(self) -> Fst:
        return self.table.to_fst()

    @property
    def num_states(self) -> int:
        return len(self.table.final_cost)

    @property
    def num_arcs(self) -> int:
        return len(self.table.arcs)

    @property
    def coverage(self) -> str:
        """A sentence on how many of the LM's words the graph holds."""
        missing = self.missing_words
        text = f"{len(self.words):,} of the LM's {len(self.words) + len(missing):,} words"
        if not missing:
            return text
        examples = missing if len(missing) <= 10 else [*missing[:10], "..."]
        return f"{text}; OOV: {', '.join(examples)}"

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

    def state_dict(self) -> dict[str, Any]:
        """Plain values and arrays, for all but the LM."""
        return {
            "kind": _KIND,
            "format": FORMAT,
            **{name: getattr(self, name) for name in _VALUES},
            **self.table._asdict(),
            **self.look_ahead._asdict(),
        }

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any], lm: ArpaLm | None) -> DecodingGraph:
        table = ArcTable(
            state["start"],
            state["first"].view(np.uint32),
            state["arcs"].view(ARC),
            state["final_cost"].view(np.float32),
        )
        look_ahead = LookAhead.empty()
        if lm is not None:
            look_ahead = LookAhead(*(state[name] for name in LookAhead._fields))
            look_ahead = look_ahead._replace(branches=look_ahead.branches.view(BRANCH))
            if not look_ahead.is_safe_to_walk(lm.automaton, len(state["words"])):
                raise InputError("The decoding graph does not match its LM. Build it again.")
        table.check(state["num_classes"], len(state["words"]), len(look_ahead.branches))
        return cls(table, lm=lm, look_ahead=look_ahead, **{name: state[name] for name in _VALUES})

    def save(self, path: StrPath) -> None:
        lm_state = {} if self.lm is None else self.lm.state_dict()
        state = self.state_dict() | {_LM_PREFIX + key: value for key, value in lm_state.items()}
        with atomic_path(path) as partial:
            save_arrays(state, partial)

    @classmethod
    def load(cls, path: StrPath) -> DecodingGraph:
        """Open a file of any format. One of today's is memory-mapped."""
        try:
            state = _read_state(path)
            check_format("It", state["format"], FORMAT)
            lm_state = {
                key.removeprefix(_LM_PREFIX): value
                for key, value in state.items()
                if key.startswith(_LM_PREFIX)
            }
            lm = ArpaLm.from_state_dict(lm_state) if lm_state else None
            return cls.from_state_dict(state, lm)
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


def is_graph_file(path: StrPath) -> bool:
    """Whether `lfmmi graph` wrote it, in any format."""
    try:
        if _starts_as_zip(path):
            return is_graph_archive(path)
        return bool(_read_state(path))
    except (OSError, ValueError):
        return False


def _starts_as_zip(path: StrPath) -> bool:
    # `is_zipfile` looks for four bytes near the end, which a graph's arrays may hold by chance.
    with open(path, "rb") as file:
        return file.read(2) == b"PK"


def _read_state(path: StrPath) -> dict[str, Any]:
    if _starts_as_zip(path):
        return read_graph_archive(path)
    try:
        state = map_arrays(path)
    except InputError:
        state = {}
    if state.get("kind") != _KIND:
        raise ValueError(path)
    return state
