"""A split's transcripts in the model's units, compiled once into the cache."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lfmmi.data.columns import Lazy
from lfmmi.data.corpus import Split
from lfmmi.data.shards import Records, ShardRecord, Shards
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.graphs.graph import Graph
from lfmmi.lang.grammar.phone_lm import PhoneLm
from lfmmi.support.wording import counted
from lfmmi.text.words import split_words
from lfmmi.version import RELEASE

if TYPE_CHECKING:
    from lfmmi.lang.lang import Lang

logger = logging.getLogger(__name__)

NO_PATH = 1 << 40  # Stands for the shortest path of a numerator that has none.

_SHARD_SIZES = {"numerators": 512, "targets": 4096}
# A record's flag: all its words are known, some are read as the unknown word, or some cannot be.
_PLAIN, _REPLACED, _OOV = range(3)


@dataclass(frozen=True)
class Supervision:
    """Numerators or token targets, empty where a transcript has an OOV word.

    Attributes:
        scorable: (utterances,) whether each has a numerator or targets.
        lengths: (utterances,) the fewest output frames that each needs; for text, its tokens.
    """

    scorable: NDArray[np.bool_]
    lengths: NDArray[np.int64]
    numerators: Sequence[Graph] | None = None
    targets: Sequence[NDArray[np.int32]] | None = None


def compile_supervision(
    split: Split,
    lang: Lang | None,
    kind: str,
    cache_dir: StrPath,
    *,
    count_tokens: bool = False,
    num_classes: int | None = None,
    jobs: int | None = None,
) -> Supervision:
    """Compile "numerators" or "targets". Numerators that the split brings are used as they are."""
    size = len(split)
    if kind == "numerators" and (split.numerators is not None or lang is None):
        # Finding their shortest paths would mean reading every graph, so the loss is left to
        # drop the utterances that are too short.
        return Supervision(
            np.full(size, split.numerators is not None),
            np.zeros(size, np.int64),
            Lazy(size, partial(imported_numerator, split, num_classes=num_classes)),
        )
    if lang is None:
        raise InputError("Token targets need a Lang. Imported graphs train only model=chain.")
    lang.units.log_guesses((word for text in split.texts for word in text.split()), split.name)
    shards = Shards.of(split.ids, split.texts, _SHARD_SIZES[kind])
    records = Records(
        shards.bounds,
        shards.paths(Path(cache_dir, kind), f"{RELEASE} {lang.fingerprint} {count_tokens}"),
        partial(_compile_row, split.texts, lang, kind, count_tokens),
        jobs=jobs,
        description=f"{kind.capitalize()} of {split.name}",
    )
    scorable = records.flags != _OOV
    _log_words(split, ~scorable, lang.unknown_words, "that are out of vocabulary (OOV)")
    _log_words(split, records.flags == _REPLACED, lang.replaced_words, "read as the unknown word")
    scorable &= split.transcribed
    if kind == "targets":
        return Supervision(scorable, records.lengths, targets=Lazy(size, partial(_tokens, records)))
    return Supervision(scorable, records.lengths, numerators=Lazy(size, partial(_graph, records)))


def _flag(text: str, lang: Lang) -> int:
    if lang.unknown_words(text):
        return _OOV
    return _REPLACED if lang.replaced_words(text) else _PLAIN


def _compile_row(
    texts: Sequence[str], lang: Lang, kind: str, count_tokens: bool, row: int
) -> ShardRecord:
    return compile_transcript(texts[row], lang, kind, count_tokens)


def compile_transcript(text: str, lang: Lang, kind: str, count_tokens: bool) -> ShardRecord:
    """Its packed numerator or targets, with the length that `Supervision.lengths` describes."""
    flag = _flag(text, lang)
    if flag == _OOV:
        return ShardRecord(b"", 0, flag)
    if kind == "targets":
        tokens = np.array(lang.encode(text), "<i4")
        length = len(tokens) if count_tokens else lang.min_frames(text)
        return ShardRecord(tokens.tobytes(), length, flag)
    graph = lang.numerator(text)
    length = lang.min_frames(text) if graph.num_arcs else NO_PATH
    return ShardRecord(pack_graph(graph), length, flag)


def transcript_length(text: str, lang: Lang, kind: str, count_tokens: bool) -> int:
    """The length that `compile_transcript` gives, without its graph where that must have a path."""
    allows_every_text = isinstance(lang.grammar, PhoneLm) and lang.grammar.smoothed
    if kind == "numerators" and allows_every_text and split_words(text):
        return 0 if lang.unknown_words(text) else lang.min_frames(text)
    return compile_transcript(text, lang, kind, count_tokens).length


def imported_numerator(split: Split, row: int, num_classes: int | None) -> Graph:
    """The graph that the split brings, which must fit scores of that width, or an empty one."""
    graph = Graph.empty() if split.numerators is None else split.numerators[row]
    if num_classes is not None and graph.num_classes > num_classes:
        raise split.utterance_error(
            row,
            f"its numerator has label {graph.num_classes}, but there are {num_classes} pdfs. "
            "If its labels are transition ids, give the transition model too.",
        )
    return graph


def shortest_path(graph: Graph) -> int:
    return NO_PATH if graph.min_frames is None else graph.min_frames


def _tokens(records: Records, row: int) -> NDArray[np.int32]:
    return np.frombuffer(records.read(row), "<i4")


def _graph(records: Records, row: int) -> Graph:
    return unpack_graph(records.read(row))


def pack_graph(graph: Graph) -> bytes:
    integers = np.concatenate([[graph.num_arcs], graph.src, graph.dst, graph.label]).astype("<i4")
    weights = np.concatenate([graph.weight, graph.initial, graph.final]).astype("<f4")
    return integers.tobytes() + weights.tobytes()


def unpack_graph(payload: bytes) -> Graph:
    words = np.frombuffer(payload, "<i4")
    if not len(words):
        return Graph.empty()
    arcs = words.item(0)
    src, dst, label, weight = words[1 : 1 + 4 * arcs].reshape(4, arcs)
    initial, final = words[1 + 4 * arcs :].view("<f4").reshape(2, (len(words) - 4 * arcs) // 2)
    return Graph(src, dst, label, weight.view("<f4"), initial, final)


def _log_words(
    split: Split, affected: NDArray[np.bool_], find: Callable[[str], list[str]], what: str
) -> None:
    rows = np.flatnonzero(affected).tolist()
    if rows:
        counts = Counter(word for row in rows for word in find(split.texts[row]))
        commonest = ", ".join(f"{word} ({count})" for word, count in counts.most_common(10))
        logger.warning(
            "%s: %d of %s %s words %s. The commonest: %s",
            split.name,
            len(rows),
            counted(len(split), "utterance"),
            "has" if len(rows) == 1 else "have",
            what,
            commonest,
        )
