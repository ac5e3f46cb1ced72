"""Back-off n-gram language models over words, and the ARPA files that hold them.

The model is a trie in sorted arrays. An n-gram's key is `context * len(vocabulary) + word`, where
`context` is the position of its first n - 1 words among the (n - 1)-grams. So an n-gram takes 16
bytes, and a whole text is scored by one binary search for each order.
"""

from __future__ import annotations

import gzip
import math
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from lfmmi.errors import InputError
from lfmmi.files.atomic import atomic_path
from lfmmi.files.text import StrPath, read_lines

BOS = "<s>"
EOS = "</s>"

_STATE_VERSION = 1
_LN_10 = math.log(10)
# What ARPA files write for the log10 of zero.
_ARPA_ZERO = -99.0
_COUNT = re.compile(r"ngram\s+(\d{1,3})\s*=\s*(\d{1,18})")
_BLANKS = re.compile(r"[ \t]+")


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

    def ngrams(self, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the n-grams' ids (ngrams, n), log-probabilities and back-off weights."""
        level = self._levels[n - 1]
        ids = np.empty((len(level.keys), n), dtype=np.int64)
        nodes = np.arange(len(level.keys))
        for column in reversed(range(n)):
            nodes, ids[:, column] = divmod(self._levels[column].keys[nodes], len(self.vocabulary))
        return ids, level.log_probs, level.backoffs

    def sentence_log_prob(self, words: Sequence[str]) -> float:
        """Return log P(words, `</s>`), in nats."""
        return float(self.word_log_probs([words])[0].sum())

    def word_log_probs(self, sentences: Iterable[Sequence[str]]) -> list[np.ndarray]:
        """Return, for each sentence, the log-probability of each word and then of `</s>`.

        A word that the model lacks is scored as `unknown_word`, or as `-inf` if there is none.
        """
        unknown = -1 if self.unknown_word is None else self._ids[self.unknown_word]
        tokens, bounds = array("q"), [0]
        for words in sentences:
            if isinstance(words, str):
                raise InputError(f"Expected a list of words, not the string {words!r}. Split it.")
            tokens.extend([self._ids.get(word, unknown) for word in (BOS, *words, EOS)])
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
        """Read an ARPA file, which may be gzipped and may have prose before `\\data\\`."""
        vocabulary, sections = _parse(path)
        # Pruning can drop an n-gram and keep its extensions, so each level is made of the
        # prefixes of all longer n-grams. A restored one gets the probability of backing off.
        levels: list[Level] = []
        nodes = [np.zeros(len(section.ids), dtype=np.int64) for section in sections]
        for column, section in enumerate(sections):
            prefixes = [
                nodes[n] * len(vocabulary) + sections[n].ids[:, column]
                for n in range(column, len(sections))
            ]
            keys, inverse = np.unique(np.concatenate(prefixes), return_inverse=True)
            nodes[column:] = np.split(inverse, np.cumsum([len(part) for part in prefixes[:-1]]))
            listed = np.bincount(nodes[column], minlength=len(keys))
            if (listed > 1).any():
                row = np.flatnonzero(listed[nodes[column]] > 1)[-1]
                ngram = " ".join(vocabulary[index] for index in section.ids[row])
                raise InputError(f"{path}:{section.lines[row]}: {ngram!r} is listed twice.")
            level = Level(keys, np.zeros(len(keys), np.float32), np.zeros(len(keys), np.float32))
            level.log_probs[nodes[column]] = section.log_probs * _LN_10
            level.backoffs[nodes[column]] = section.backoffs * _LN_10
            if not listed.all():
                restored = cls(vocabulary, [*levels, level]).ngrams(column + 1)[0][listed == 0]
                level.log_probs[listed == 0] = cls(vocabulary, levels)._back_off(restored)
            levels.append(level)
        return cls(vocabulary, levels)

    def _back_off(self, ids: np.ndarray) -> np.ndarray:
        """Score the last column of `ids` (ngrams, order + 1), whose rows are in no level."""
        nothing = Level(np.array([-1]), np.zeros(1, np.float32), np.zeros(1, np.float32))
        longer = ArpaLm(self.vocabulary, [*self._levels, nothing])
        scores = longer._score(ids.ravel(), np.arange(0, ids.size, ids.shape[1]))
        return scores.reshape(ids.shape)[:, -1]

    def write(self, path: StrPath) -> None:
        """Write an ARPA file, gzipped if its name ends in `.gz`."""
        with atomic_path(path) as partial:
            opener = gzip.open if partial.suffix == ".gz" else open
            with opener(partial, "wt", encoding="utf-8", newline="\n") as file:
                file.writelines(self._lines())

    def _lines(self) -> Iterator[str]:
        yield "\\data\\\n"
        yield from (f"ngram {n}={count}\n" for n, count in enumerate(self.counts, 1))
        symbols = np.array(self.vocabulary, dtype=object)
        for n in range(1, self.order + 1):
            yield f"\n\\{n}-grams:\n"
            ids, *weights = self.ngrams(n)
            log_probs, backoffs = (np.maximum(w / _LN_10, _ARPA_ZERO).tolist() for w in weights)
            for words, log_prob, backoff in zip(symbols[ids], log_probs, backoffs, strict=True):
                tail = f"\t{backoff:.7g}" if backoff and n < self.order else ""
                yield f"{log_prob:.7g}\t{' '.join(words)}{tail}\n"
        yield "\n\\end\\\n"

    def state_dict(self) -> dict[str, Any]:
        """Return plain values and tensors, which load with `weights_only=True`."""
        return {
            "version": _STATE_VERSION,
            "vocabulary": "\n".join(self.vocabulary),
            "levels": [[torch.from_numpy(part) for part in level] for level in self._levels],
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> ArpaLm:
        if state["version"] > _STATE_VERSION:
            raise InputError(
                f"The word LM has format {state['version']}, and this lfmmi reads up to "
                f"{_STATE_VERSION}. Upgrade lfmmi."
            )
        vocabulary = state["vocabulary"].split("\n")
        levels = [Level(*(part.cpu().numpy() for part in level)) for level in state["levels"]]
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


class _Section(NamedTuple):
    """The n-grams of one order, as the file has them. Weights are log10."""

    ids: np.ndarray  # (ngrams, n)
    log_probs: np.ndarray
    backoffs: np.ndarray
    lines: np.ndarray


def _parse(path: StrPath) -> tuple[list[str], list[_Section]]:
    lines = read_lines(path)
    if not any(line == "\\data\\" for _, line in lines):
        raise InputError(
            f"{path}: no \\data\\ line, so this is not an ARPA file. "
            "Give the model in ARPA's text form, plain or with a name that ends in .gz."
        )
    counts: list[int] = []
    number, line = _next_line(path, lines)
    while (match := _COUNT.fullmatch(line)) and int(match[1]) == len(counts) + 1:
        counts.append(int(match[2]))
        number, line = _next_line(path, lines)
    if not counts:
        raise InputError(f"{path}:{number}: expected 'ngram 1=COUNT', not {line[:80]!r}.")

    ids: dict[str, int] = {}
    sections = []
    for n, count in enumerate(counts, 1):
        if count == 0 and line == "\\end\\":
            continue
        if line != f"\\{n}-grams:":
            raise InputError(f"{path}:{number}: expected \\{n}-grams:, not {line[:80]!r}.")
        section, (number, line) = _parse_section(path, lines, n, ids)
        if len(section.ids) != count:
            raise InputError(
                f"{path}:{number}: the header promises {count} {n}-grams, and there are "
                f"{len(section.ids)}. If you edited the file, correct its 'ngram {n}=' line."
            )
        sections.append(section)
    if line != "\\end\\":
        raise InputError(f"{path}:{number}: expected \\end\\, not {line[:80]!r}.")
    for symbol in (BOS, EOS):
        if symbol not in ids:
            raise InputError(f"{path}: {symbol} is not among the 1-grams. Add it, in lower case.")
    return list(ids), sections


def _next_line(path: StrPath, lines: Iterator[tuple[int, str]]) -> tuple[int, str]:
    for numbered in lines:
        return numbered
    raise InputError(f"{path}: the file stops before \\end\\. Copy or make it again.")


def _parse_section(
    path: StrPath, lines: Iterator[tuple[int, str]], n: int, ids: dict[str, int]
) -> tuple[_Section, tuple[int, str]]:
    """Read n-grams, adding 1-grams to `ids`. Also return the line that ends the section."""
    words, numbers, log_probs, backoffs = array("i"), array("q"), array("d"), array("d")
    for number, line in lines:
        if line[0] == "\\":
            break
        # Other toolkits keep a no-break space inside a word.
        fields = line.split() if line.isascii() else _BLANKS.split(line)
        try:
            if not n < len(fields) <= n + 2:
                raise ValueError
            log_prob = float(fields[0])
            backoff = float(fields[-1]) if len(fields) == n + 2 else 0.0
            # SRILM's rounding can leave a certain word's log-probability just above zero.
            if not (log_prob < 1e-3 and backoff < -_ARPA_ZERO + 1):
                raise ValueError
            if n == 1:
                ids.setdefault(fields[1], len(ids))
            words.extend([ids[word] for word in fields[1 : n + 1]])
        except ValueError:
            raise InputError(
                f"{path}:{number}: expected a log10 probability of at most 0, {n} word(s) and "
                f"perhaps a back-off weight, not {line[:80]!r}."
            ) from None
        except KeyError as error:
            raise InputError(
                f"{path}:{number}: {error} is not among the 1-grams. Add it."
            ) from None
        numbers.append(number)
        log_probs.append(log_prob)
        backoffs.append(backoff)
    else:
        number, line = _next_line(path, lines)
    columns = (np.asarray(values) for values in (log_probs, backoffs, numbers))
    return _Section(np.asarray(words).reshape(-1, n), *columns), (number, line)
