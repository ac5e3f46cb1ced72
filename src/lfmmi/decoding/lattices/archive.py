"""Lattices as Kaldi's binary CompactLattice, with the `words.txt` that numbers their words."""

from __future__ import annotations

import struct
from collections.abc import Iterable

import numpy as np

from lfmmi.decoding.lattices.lattice import Lattice
from lfmmi.errors import InputError
from lfmmi.files.atomic import atomic_path, write_text
from lfmmi.files.text import StrPath
from lfmmi.graphs.openfst_binary import MAGIC

_TYPES = b"".join(struct.pack("<i", len(name)) + name for name in (b"vector", b"compactlattice44"))
_NOT_FINAL = struct.pack("<ffi", np.inf, np.inf, 0)


def write_lattices(
    lattices: Iterable[tuple[str, Lattice]],
    ark: StrPath,
    words: StrPath,
    vocabulary: Iterable[str] = (),
) -> None:
    """Write an archive whose best paths, at Kaldi's default scales, are the lattices' own.

    The graph cost has the LM weight, the insertion penalty and the phrases in it. In place of
    transition ids, an arc has each frame's score column + 1.

    Args:
        vocabulary: words to number first, such as the references', which `lattice-oracle` needs.
    """
    ids = {word: index for index, word in enumerate(dict.fromkeys(["<eps>", *vocabulary]))}
    with atomic_path(ark) as partial, partial.open("wb") as file:
        for key, lattice in lattices:
            if key.split() != [key]:
                raise InputError(f"{ark}: the key {key!r} has a space, which Kaldi forbids.")
            file.write(key.encode() + b" " + _encode(lattice, ids))
    write_text(words, "".join(f"{word} {index}\n" for word, index in ids.items()))


def _encode(lattice: Lattice, ids: dict[str, int]) -> bytes:
    states = lattice.num_states - 1  # The arcs into the last one are Kaldi's final weights.
    finals = [_NOT_FINAL] * states
    arcs: list[list[bytes]] = [[] for _ in range(states)]
    acoustic_cost = np.nan_to_num(lattice.acoustic_cost, posinf=0)
    labels = (lattice.columns.astype("<i4") + 1).tobytes()
    fields = (lattice.src, lattice.dst, lattice.word, lattice.cost - acoustic_cost, acoustic_cost)
    rows = zip(*(field.tolist() for field in (*fields, lattice.begin, lattice.end)), strict=True)
    for src, dst, word, graph, acoustic, begin, end in rows:
        weight = struct.pack("<ffi", graph, acoustic, end - begin) + labels[4 * begin : 4 * end]
        if dst == states:
            finals[src] = weight
        else:
            label = ids.setdefault(word, len(ids))
            arcs[src].append(struct.pack("<ii", label, label) + weight + struct.pack("<i", dst))
    # Version 2, no symbol tables, the properties "expanded" and "mutable", and the start state.
    parts = [MAGIC, _TYPES, struct.pack("<iiQqqq", 2, 0, 3, 0, states, 0)]
    for final, leaving in zip(finals, arcs, strict=True):
        parts += final, struct.pack("<q", len(leaving)), *leaving
    return b"".join(parts)
