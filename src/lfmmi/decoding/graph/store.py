"""A decoding graph, and its file: a NumPy archive of the arcs with a JSON header."""

from __future__ import annotations

import json
import math
import os
import zipfile
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from lfmmi.decoding.graph.arc_table import ARC, ArcTable
from lfmmi.errors import InputError, check_format
from lfmmi.files.atomic import atomic_path
from lfmmi.files.missing import unreadable
from lfmmi.files.text import StrPath
from lfmmi.graphs.fst import Fst

if TYPE_CHECKING:
    from lfmmi.lang.lang import Lang

FORMAT = 2
_ARRAYS: dict[str, Any] = {"first": np.uint32, "arcs": ARC, "final_cost": np.float32}
_FORMAT_1_ARRAYS = ("src", "dst", "ilabel", "olabel", "cost", "final_cost")
_HEADER = ("words", "num_classes", "topology", "fillers", "fingerprint", "missing_words")


@dataclass(frozen=True, eq=False, repr=False)
class DecodingGraph:
    """A transducer from score columns to words.

    Attributes:
        table: input label k reads column k - 1, and output label k is `words[k - 1]`.
        topology: "chain" or "ctc", where a word's label is on its last token's first frame, or
            "kaldi", where it is somewhere near the word.
        fillers: the columns that belong to no word: silence, the separator and the blank.
        fingerprint: the `columns_fingerprint` of the `Lang` that it was built from.
        missing_words: the LM's words that are OOV to the model, and so are left out.
    """

    table: ArcTable
    words: list[str]
    num_classes: int
    topology: str
    fillers: list[int] = field(default_factory=list)
    fingerprint: str | None = None
    missing_words: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.table.check(self.num_classes, len(self.words))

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

    def save(self, path: StrPath) -> None:
        header = {"format": FORMAT, "start": self.table.start}
        header.update({name: getattr(self, name) for name in _HEADER})
        arrays = {name: getattr(self.table, name) for name in _ARRAYS}
        with atomic_path(path) as partial, partial.open("wb") as file:
            np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)

    @classmethod
    def load(cls, path: StrPath) -> DecodingGraph:
        try:
            with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
                _check_sizes(zipfile.ZipFile(file), os.fstat(file.fileno()).st_size)
                header = json.loads(archive["header"].tobytes())
                check_format("It", header["format"], FORMAT)
                if header["format"] == 1:
                    arrays: list[Any] = [archive[name] for name in _FORMAT_1_ARRAYS]
                    table = ArcTable.from_fst(Fst(header["start"], *arrays))
                else:
                    arrays = [archive[name].view(dtype) for name, dtype in _ARRAYS.items()]
                    table = ArcTable(header["start"], *arrays)
            return cls(table, **{name: header[name] for name in _HEADER})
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


def _check_sizes(archive: zipfile.ZipFile, size: int) -> None:
    """NumPy would allocate whatever an array's header claims."""
    for name in archive.namelist():
        with archive.open(name) as member:
            np.lib.format.read_magic(member)
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if math.prod(shape) * dtype.itemsize > size:
            raise InputError(
                f"damaged: its header claims {math.prod(shape):,} of {name.removesuffix('.npy')}, "
                f"in a file of {size:,} bytes. Make it again with `lfmmi graph`."
            )
