"""A back-off n-gram language model over words: the automaton, with its vocabulary."""

from __future__ import annotations

import hashlib
import math
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import chain, pairwise
from typing import Any

import numpy as np

from lfmmi.errors import InputError, check_format
from lfmmi.files.array_file import map_arrays, save_arrays
from lfmmi.files.atomic import atomic_path
from lfmmi.files.cache import user_cached
from lfmmi.files.text import StrPath, open_text, read_line_blocks
from lfmmi.lm.arpa import BOS, EOS, arpa_text, parse_arpa
from lfmmi.lm.automaton import ROOT, Acceptor, Automaton, packed_length, tree_costs, unpack
from lfmmi.lm.levels import Level, compile_levels, levels_of, ngram_ids
from lfmmi.lm.migrations import DAMAGED, levels_of_version_1
from lfmmi.text.words import Vocabulary

__all__ = ["BOS", "EOS", "STATE_VERSION", "ArpaLm"]

STATE_VERSION = 2
_PACKED = ("first_arcs", "backoff_states", "targets")
_ARRAYS = ("first_states", "backoff_costs", "costs", *_PACKED)
_NGRAMS_PER_CALL = 1 << 18
_MIN_NGRAMS_TO_CACHE = 500_000  # Of a version 1 model. Fewer compile in a tenth of a second.


class ArpaLm:
    """A back-off n-gram language model, such as `estimate_lm` returns.

    Opening a stored model takes no time in proportion to its n-grams, and its words become Python
    strings only when they are asked for.

    Attributes:
        automaton: what kernels walk. A word's id is its position in `vocabulary`.
        counts: the number of n-grams of each order.
    """

    def __init__(self, automaton: Automaton, word_bytes: np.ndarray, counts: Sequence[int]) -> None:
        # Mapped arrays are read-only, and numba would compile each kernel again for writable ones.
        arrays = {name: getattr(automaton, name).view(np.ndarray) for name in _ARRAYS}
        for view in arrays.values():
            view.flags.writeable = False
        self.automaton = automaton._replace(**arrays)
        self.counts = list(counts)
        self._word_bytes = word_bytes

    @classmethod
    def from_levels(cls, vocabulary: Sequence[str], levels: Sequence[Level]) -> ArpaLm:
        levels = [level for level in levels if len(level.keys)]
        automaton = compile_levels(levels, vocabulary.index(BOS), vocabulary.index(EOS))
        return cls(automaton, _word_bytes(vocabulary), [len(level.keys) for level in levels])

    @classmethod
    def uniform(cls, words: Iterable[str]) -> ArpaLm:
        """The model in which any of the words, or the end, is equally likely at every point."""
        vocabulary = list(dict.fromkeys([BOS, EOS, *words]))
        size = len(vocabulary)
        log_probs = np.full(size, -math.log(size - 1), np.float32)
        log_probs[0] = -np.inf
        unigrams = Level(np.arange(size), log_probs, np.zeros(size, np.float32))
        return cls.from_levels(vocabulary, [unigrams])

    @classmethod
    def read(cls, path: StrPath) -> ArpaLm:
        """Compile an ARPA file, which may be compressed. `read_word_lm` also caches the result."""
        return cls.from_levels(*parse_arpa(path, read_line_blocks(path)))

    @classmethod
    def cached(cls, kind: str, sources: Iterable[object], make: Callable[[], ArpaLm]) -> ArpaLm:
        """Map the model that `sources` determine from the user's cache, making it if need be."""
        return user_cached(
            kind,
            [STATE_VERSION, *sources],
            make=make,
            save=lambda lm, entry: save_arrays(lm.state_dict(), entry),
            load=lambda entry: cls.from_state_dict(map_arrays(entry)),
        )

    def write(self, path: StrPath) -> None:
        """Write an ARPA file, compressed if its name ends in `.gz`, `.xz` or `.bz2`."""
        with (
            atomic_path(path) as partial,
            open_text(partial, "wt", encoding="utf-8", newline="\n") as file,
        ):
            file.writelines(arpa_text(self.vocabulary, self.levels()))

    @cached_property
    def vocabulary(self) -> list[str]:
        """Every symbol by its id, with `<s>` and `</s>`."""
        vocabulary = self._word_bytes.tobytes().decode(errors="surrogatepass").split("\n")
        if len(vocabulary) != self.counts[0]:
            raise InputError(DAMAGED)
        return vocabulary

    @property
    def words(self) -> list[str]:
        return [word for word in self.vocabulary if word not in (BOS, EOS)]

    @property
    def order(self) -> int:
        return len(self.counts)

    @cached_property
    def unknown_word(self) -> str | None:
        """`<unk>` as the model spells it, or None if its vocabulary is closed."""
        return next((word for word in self.vocabulary if word.lower() == "<unk>"), None)

    @cached_property
    def digest(self) -> str:
        """A hash of the whole model, for cache keys. A stored model has it ready."""
        digest = hashlib.sha256(self._word_bytes.data)
        for name in _ARRAYS:
            digest.update(getattr(self.automaton, name).data)
        return digest.hexdigest()[:32]

    @cached_property
    def _ids(self) -> dict[str, int]:
        return dict(zip(self.vocabulary, range(self.counts[0]), strict=True))

    @cached_property
    def _spellings(self) -> Vocabulary:
        return Vocabulary(self._ids)

    def find(self, word: str) -> str | None:
        """The word as the model spells it, or None. A model in one case matches text in any."""
        return self._spellings.find(word)

    def word_id(self, word: str) -> int:
        """The id of `find(word)`, or else of `unknown_word`, or else -1."""
        found = self.find(word) or self.unknown_word
        return -1 if found is None else self._ids[found]

    def renamed(self, vocabulary: Sequence[str]) -> ArpaLm:
        """The same model, with another spelling for each symbol."""
        return ArpaLm(self.automaton, _word_bytes(vocabulary), self.counts)

    def acceptor(self) -> Acceptor:
        """All the arcs and back-offs, unpacked, to build a graph from."""
        return unpack(self.automaton)

    def levels(self) -> list[Level]:
        """The n-grams of each order."""
        return levels_of(self.acceptor())

    def ngrams(self, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the n-grams' ids (ngrams, n), log-probabilities and back-off weights."""
        levels = self.levels()[:n]
        keys, log_probs, backoffs = levels[-1]
        return ngram_ids(levels, np.arange(len(keys))), log_probs, backoffs

    def sentence_log_prob(self, words: Sequence[str]) -> float:
        """Return log P(words, `</s>`), in nats."""
        return float(self.word_log_probs([words])[0].sum())

    def word_log_probs(self, sentences: Iterable[Sequence[str]]) -> list[np.ndarray]:
        """Return, for each sentence, the log-probability of each word and then of `</s>`.

        A word that the model lacks is scored as `unknown_word`, or as `-inf` if there is none.
        """
        word_id = cache(self.word_id)
        tokens, bounds = array("q"), [0]
        for words in sentences:
            if isinstance(words, str):
                raise InputError(f"Expected a list of words, not the string {words!r}. Split it.")
            tokens.extend(map(word_id, words))
            tokens.append(self.automaton.end_word)
            bounds.append(len(tokens))
        parents = np.arange(len(tokens)) - 1
        parents[bounds[:-1]] = -1
        scores = -tree_costs(self.automaton, self.automaton.start, parents, np.asarray(tokens))
        return [scores[start:end] for start, end in pairwise(bounds)]

    def ngram_log_probs(self, ids: np.ndarray) -> np.ndarray:
        """Return (ngrams,) log P(last word | the others), for `ids` (ngrams, n). -1 is OOV."""
        log_probs, n = np.empty(len(ids)), ids.shape[1]
        for start in range(0, len(ids), _NGRAMS_PER_CALL):
            words = ids[start : start + _NGRAMS_PER_CALL].ravel()
            parents = np.arange(len(words)) - 1
            parents[::n] = -1
            costs = tree_costs(self.automaton, ROOT, parents, words)
            log_probs[start : start + _NGRAMS_PER_CALL] = -costs[n - 1 :: n]
        return log_probs

    def state_dict(self) -> dict[str, Any]:
        """Return plain values and flat arrays."""
        state = self.automaton._asdict()
        for name in _PACKED:
            state[name] = state[name].view(np.int32)  # torch has little support for uint32.
        return {
            "version": STATE_VERSION,
            "vocabulary": self._word_bytes,
            "counts": list(self.counts),
            "digest": self.digest,
            **state,
        }

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> ArpaLm:
        """The model shares the memory of the arrays, which may be mapped from a file."""
        check_format("The word LM", state["version"], STATE_VERSION)
        if state["version"] == 1:
            vocabulary, levels = levels_of_version_1(state)
            make = partial(cls.from_levels, vocabulary, levels)
            if sum(len(level.keys) for level in levels) < _MIN_NGRAMS_TO_CACHE:
                return make()
            return cls.cached("lm", [state["vocabulary"], *chain.from_iterable(levels)], make)
        fields = {name: state[name] for name in Automaton._fields}
        for name in _ARRAYS:
            fields[name] = np.ascontiguousarray(fields[name])
        for name in _PACKED:
            fields[name] = fields[name].view(np.uint32)
        lm = cls(Automaton(**fields), np.asarray(state["vocabulary"]), state["counts"])
        if not _is_safe_to_walk(lm.automaton, lm.counts):
            raise InputError(DAMAGED)
        lm.digest = state["digest"]
        return lm

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_state_dict, (self.state_dict(),)


def _word_bytes(vocabulary: Sequence[str]) -> np.ndarray:
    return np.frombuffer("\n".join(vocabulary).encode(errors="surrogatepass"), np.uint8)


def _is_safe_to_walk(lm: Automaton, counts: list[int]) -> bool:
    """Check all that the automaton's helpers take on trust, without reading the large arrays."""
    num_states, num_arcs = lm.backoff_costs.size, sum(counts)
    return bool(
        min(counts, default=0) > 0
        and (lm.state_bits, lm.arc_bits) == (num_states.bit_length(), num_arcs.bit_length())
        and lm.first_states.dtype == np.int32
        and lm.costs.dtype == lm.backoff_costs.dtype == np.float32
        and lm.first_states.shape == (counts[0] + 1,)
        and lm.first_arcs.shape == (packed_length(num_states + 1, lm.arc_bits),)
        and lm.backoff_states.shape == (packed_length(num_states, lm.state_bits),)
        and lm.backoff_costs.shape == (num_states,)
        and lm.targets.shape == (packed_length(num_arcs, lm.state_bits),)
        and lm.costs.shape == (num_arcs,)
        and (lm.first_states[0], lm.first_states[-1]) == (1, num_states)
        and (lm.first_states[1:] > lm.first_states[:-1]).all()
        and 0 <= lm.start < num_states
        and 0 <= lm.end_word < counts[0]
    )
