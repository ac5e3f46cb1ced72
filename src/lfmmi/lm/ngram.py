"""Back-off n-gram language models over words, and the ARPA files that hold them.

The model is a trie in sorted arrays. An n-gram's key is `context * len(vocabulary) + word`, where
`context` is the position of its first n - 1 words among the (n - 1)-grams. So an n-gram takes 16
bytes, and a whole text is scored by one binary search for each order.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from lfmmi.errors import InputError, check_format
from lfmmi.files.atomic import atomic_path
from lfmmi.files.text import StrPath, open_text
from lfmmi.lm.arpa_text import LN_10, LOG10_ZERO, parse_arpa
from lfmmi.text.words import Vocabulary

BOS = "<s>"
EOS = "</s>"

_STATE_VERSION = 1
_LINES_AT_ONCE = 1 << 16


class Level(NamedTuple):
    """The n-grams of one order. Weights are natural logs."""

    keys: np.ndarray  # (ngrams,) int64, increasing
    log_probs: np.ndarray  # (ngrams,) float32
    backoffs: np.ndarray  # (ngrams,) float32


class ArpaLm:
    """A back-off n-gram model. Make one with `read` or `ngram_estimate.estimate_lm`.

    Attributes:
        vocabulary: every symbol by its id, with `<s>` and `</s>`.
        unknown_word: `<unk>` as the model spells it, or None if its vocabulary is closed.
    """

    def __init__(self, vocabulary: Sequence[str], levels: Sequence[Level]) -> None:
        self.vocabulary = list(vocabulary)
        self._ids = {word: index for index, word in enumerate(self.vocabulary)}
        self._spelt = Vocabulary(self._ids)
        self._levels = [level for level in levels if len(level.keys)]
        self.unknown_word = next((word for word in self._ids if word.lower() == "<unk>"), None)

    @property
    def words(self) -> list[str]:
        return [word for word in self.vocabulary if word not in (BOS, EOS)]

    @property
    def order(self) -> int:
        return len(self._levels)

    @property
    def counts(self) -> list[int]:
        """The number of n-grams of each order."""
        return [len(level.keys) for level in self._levels]

    def find(self, word: str) -> str | None:
        """The word as the model spells it, or None. A model in one case matches text in any."""
        return self._spelt.find(word)

    def ngrams(self, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the n-grams' ids (ngrams, n), log-probabilities and back-off weights."""
        level = self._levels[n - 1]
        return self._words_of(n, np.arange(len(level.keys))), level.log_probs, level.backoffs

    def _words_of(self, n: int, nodes: np.ndarray) -> np.ndarray:
        """Return the ids (nodes, n) of the n-grams at these positions (nodes,)."""
        ids = np.empty((len(nodes), n), dtype=np.int64)
        for column in reversed(range(n)):
            nodes, ids[:, column] = divmod(self._levels[column].keys[nodes], len(self.vocabulary))
        return ids

    def sentence_log_prob(self, words: Sequence[str]) -> float:
        """Return log P(words, `</s>`), in nats."""
        return float(self.word_log_probs([words])[0].sum())

    def word_log_probs(self, sentences: Iterable[Sequence[str]]) -> list[np.ndarray]:
        """Return, for each sentence, the log-probability of each word and then of `</s>`.

        A word that the model lacks is scored as `unknown_word`, or as `-inf` if there is none.
        """
        unknown = -1 if self.unknown_word is None else self._ids[self.unknown_word]
        tokens, bounds = array("q"), [0]
        index = cache(lambda word: self._ids.get(self._spelt.respell(word), unknown))
        for words in sentences:
            if isinstance(words, str):
                raise InputError(f"Expected a list of words, not the string {words!r}. Split it.")
            tokens.extend(map(index, (BOS, *words, EOS)))
            bounds.append(len(tokens))
        scores = self._score(np.asarray(tokens), np.array(bounds[:-1], dtype=np.int64))
        return [scores[start + 1 : end] for start, end in pairwise(bounds)]

    def _score(self, tokens: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Score each of `tokens` (-1 if unknown) given those before it, back to one of `starts`."""
        nodes = tokens
        scores = np.where(tokens >= 0, self._levels[0].log_probs[tokens], -np.inf).astype(float)
        for lower, level in pairwise(self._levels):
            contexts = np.roll(nodes, 1)
            contexts[starts] = -1
            keys = contexts * len(self.vocabulary) + tokens
            nodes = np.searchsorted(level.keys, keys).clip(max=len(level.keys) - 1)
            found = (level.keys[nodes] == keys) & (contexts >= 0) & (tokens >= 0)
            backed_off = scores + np.where(contexts >= 0, lower.backoffs[contexts], 0)
            scores = np.where(found, level.log_probs[nodes], backed_off)
            nodes[~found] = -1
        return scores

    @classmethod
    def read(cls, path: StrPath) -> ArpaLm:
        """Read an ARPA file, which may be compressed and may have prose before `\\data\\`."""
        vocabulary, sections = parse_arpa(path)
        if absent := [symbol for symbol in (BOS, EOS) if symbol not in vocabulary]:
            raise InputError(
                f"{path}: {absent[0]} is not among the 1-grams. Add it, in lower case."
            )
        levels: list[Level] = []
        # For each section, the position in the last level of each n-gram's first words.
        nodes = [np.zeros(len(section.ids), dtype=np.int64) for section in sections]
        for column, section in enumerate(sections):
            for prefixes, longer in zip(nodes[column:], sections[column:], strict=True):
                prefixes *= len(vocabulary)
                prefixes += longer.ids[:, column]
            keys = np.sort(nodes[column], kind="stable")  # Most files are nearly sorted.
            if len(twice := keys[1:][keys[1:] == keys[:-1]]):
                row = np.flatnonzero(np.isin(nodes[column], twice))[-1]
                ngram = " ".join(vocabulary[index] for index in section.ids[row])
                raise InputError(f"{path}:{section.lines[row]}: {ngram!r} is listed twice.")
            # Pruning can drop an n-gram and keep its extensions. It is restored, with the
            # probability of backing off. A 1-gram cannot be missing, and its key is its position.
            lost = keys[:0]
            if column:
                lost = _absent(keys, nodes[column + 1 :])
                keys = np.insert(keys, keys.searchsorted(lost), lost) if len(lost) else keys
                nodes[column:] = [keys.searchsorted(prefixes) for prefixes in nodes[column:]]
            level = Level(keys, np.zeros(len(keys), np.float32), np.zeros(len(keys), np.float32))
            level.log_probs[nodes[column]] = section.log_probs
            level.backoffs[nodes[column]] = section.backoffs
            if len(lost):
                positions = keys.searchsorted(lost)
                restored = cls(vocabulary, [*levels, level])._words_of(column + 1, positions)
                level.log_probs[positions] = cls(vocabulary, levels)._back_off(restored)
            levels.append(level)
        return cls(vocabulary, levels)

    def _back_off(self, ids: np.ndarray) -> np.ndarray:
        """Score the last column of `ids` (ngrams, order + 1), whose rows are in no level."""
        nothing = Level(np.array([-1]), np.zeros(1, np.float32), np.zeros(1, np.float32))
        longer = ArpaLm(self.vocabulary, [*self._levels, nothing])
        scores = longer._score(ids.ravel(), np.arange(0, ids.size, ids.shape[1]))
        return scores.reshape(ids.shape)[:, -1]

    def write(self, path: StrPath) -> None:
        """Write an ARPA file, compressed if its name ends in `.gz`, `.xz` or `.bz2`."""
        with (
            atomic_path(path) as partial,
            open_text(partial, "wt", encoding="utf-8", newline="\n") as file,
        ):
            file.writelines(self._text())

    def _text(self) -> Iterator[str]:
        yield "\\data\\\n"
        yield from (f"ngram {n}={count}\n" for n, count in enumerate(self.counts, 1))
        symbols = np.array(self.vocabulary, dtype=object)
        for n, (keys, *weights) in enumerate(self._levels, 1):
            yield f"\n\\{n}-grams:\n"
            line = "%.7g\t" + " ".join(["%s"] * n) + "%s\n"
            for start in range(0, len(keys), _LINES_AT_ONCE):
                nodes = np.arange(start, min(start + _LINES_AT_ONCE, len(keys)))
                log_probs, backoffs = (
                    np.maximum(each[nodes] / LN_10, LOG10_ZERO).tolist() for each in weights
                )
                tails = [f"\t{each:.7g}" if each and n < self.order else "" for each in backoffs]
                words = symbols[self._words_of(n, nodes).T].tolist()
                yield "".join(map(line.__mod__, zip(log_probs, *words, tails, strict=True)))
        yield "\n\\end\\\n"

    def state_dict(self) -> dict[str, Any]:
        """Return plain values and tensors, which load with `weights_only=True`."""
        import torch  # Here, so that `lfmmi lm` starts without it.

        return {
            "version": _STATE_VERSION,
            "vocabulary": "\n".join(self.vocabulary),
            "levels": [[torch.from_numpy(part) for part in level] for level in self._levels],
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> ArpaLm:
        check_format("The word LM", state["version"], _STATE_VERSION)
        vocabulary = state["vocabulary"].split("\n")
        levels = [Level(*(np.asarray(part) for part in level)) for level in state["levels"]]
        contexts = 1
        for keys, log_probs, backoffs in levels:
            if not (
                len(keys) == len(log_probs) == len(backoffs) > 0
                and (np.diff(keys, prepend=-1, append=contexts * len(vocabulary)) > 0).all()
                and len(levels[0].keys) == len(vocabulary)
            ):
                raise InputError("The stored word LM is damaged. Restore the file that holds it.")
            contexts = len(keys)
        return cls(vocabulary, levels)


def _absent(keys: np.ndarray, wanted: list[np.ndarray]) -> np.ndarray:
    """Return, sorted, the values in `wanted` that the sorted `keys` lack."""
    if len(keys):
        wanted = [each[keys.take(keys.searchsorted(each), mode="clip") != each] for each in wanted]
    return np.unique(np.concatenate([keys[:0], *wanted]))
