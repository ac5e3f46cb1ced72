"""Reading and writing ARPA's text: a count for each order, then its n-grams, one a line."""

import logging
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.lm.arpa_scan import (
    LN_10,
    MAX_LOG10_BACKOFF,
    Section,
    WordTable,
    scan_lines,
    word_table,
)
from lfmmi.lm.levels import Level, ngram_ids, ngram_keys
from lfmmi.lm.limits import check_count, check_memory

logger = logging.getLogger(__name__)

BOS = "<s>"
EOS = "</s>"

LineBlocks = Iterator[tuple[int, list[str]]]  # As `read_line_blocks` yields them.

_LOG10_ZERO = -99.0  # What ARPA files write for it.
_MAX_LOG10_PROB = 1e-3  # SRILM's rounding can leave a certain word's just above zero.
_COUNT = re.compile(r"ngram\s+(\d{1,3})\s*=\s*(\d{1,18})")
_LINES_PER_WRITE = 1 << 16


class _Entry(NamedTuple):
    """One line of a section. Weights are natural logs."""

    words: list[str]
    log_prob: float
    backoff: float


def parse_arpa(path: StrPath, blocks: LineBlocks) -> tuple[list[str], list[Level]]:
    """Return the symbols by their ids, and the n-grams. `path` names the file in messages."""
    parser = _Parser(path, blocks)
    counts = parser.header()
    check_memory(path, sum(counts))
    levels = [parser.unigrams(counts[0])]
    for n, count in enumerate(counts[1:], 2):
        if count or parser.line != "\\end\\":
            levels.append(parser.level(parser.section(n, count), levels))
    parser.expect("\\end\\")
    return list(parser.ids), levels


def check_header(path: StrPath, blocks: LineBlocks) -> None:
    _Parser(path, blocks).header()


class _Parser:
    """Attributes `line` and `number` are the current line, which is never blank, and its number."""

    def __init__(self, path: StrPath, blocks: LineBlocks) -> None:
        self._path, self._blocks = path, blocks
        self._data, self._position = b"", 0  # The current block, and where its next line starts.
        self._table: WordTable | None = None
        self.line, self.number = "", 0
        self.ids: dict[str, int] = {}

    def header(self) -> list[int]:
        """Skip any prose, and return the number of n-grams of each order."""
        for first, lines in self._blocks:
            if "\\data\\" in lines:
                index = lines.index("\\data\\")
                self._start_block(first + index, lines[index:])
                break
        else:
            raise InputError(
                f"{self._path}: no \\data\\ line, so this is not an ARPA file. "
                "Give the model in ARPA's text form, plain or named .gz, .xz or .bz2."
            )
        self._next_line()
        self._next_line()
        counts: list[int] = []
        while (match := _COUNT.fullmatch(self.line)) and int(match[1]) == len(counts) + 1:
            counts.append(int(match[2]))
            self._next_line()
        if not counts:
            raise self._error(f"expected 'ngram 1=COUNT', not {self.line[:80]!r}.")
        check_count(self._path, sum(counts))
        return counts

    def unigrams(self, count: int) -> Level:
        self.expect("\\1-grams:")
        weights: dict[str, tuple[float, float]] = {}
        second_end: tuple[float, float] | None = None
        while not self._next_line().startswith("\\"):
            (word,), log_prob, backoff = self._entry(1)
            if word not in weights:
                weights[word] = log_prob, backoff
            elif word == EOS and second_end is None:
                second_end = log_prob, backoff
            else:
                raise self._error(f"{word!r} is listed twice. Remove one of its lines.")
            if len(weights) > count:
                raise self._wrong_count(1, count, "more")
        if count not in (len(weights), len(weights) + (second_end is not None)):
            raise self._wrong_count(1, count, len(weights))
        for symbol in (BOS, EOS):
            if symbol not in weights:
                raise InputError(
                    f"{self._path}: {symbol} is not among the 1-grams. Add it, in lower case."
                )
        if second_end is not None:
            # Tutorials on KenLM for wav2vec 2.0 add a copy of the line of <s>, renamed </s>.
            if weights[EOS] == weights[BOS]:
                weights[EOS] = second_end
            logger.warning(
                "%s: %s is listed twice. The line with log10 probability %.7g is used.",
                self._path,
                EOS,
                weights[EOS][0] / LN_10,
            )
        self.ids = {word: index for index, word in enumerate(weights)}
        log_probs, backoffs = np.array(list(weights.values()), np.float32).T.copy()
        return Level(np.arange(len(weights)), log_probs, backoffs)

    def section(self, n: int, count: int) -> Section:
        """Read the n-grams of an order above 1, up to the next heading."""
        self.expect(f"\\{n}-grams:")
        if self._table is None:
            self._table = word_table(list(self.ids))
        section = Section(
            ids=np.empty((count, n), np.int32),
            log_probs=np.empty(count, np.float32),
            backoffs=np.empty(count, np.float32),
            lines=np.empty(count, np.int64),
        )
        row = 0
        while True:
            data = np.frombuffer(self._data, np.uint8)
            self._position, next_number, row = scan_lines(
                data, self._position, self.number + 1, row, self._table, section
            )
            self.number = next_number - 1
            if self._next_line().startswith("\\"):
                break
            words, log_prob, backoff = self._entry(n)
            for word in words:
                if word not in self.ids:
                    raise self._error(f"{word!r} is not among the 1-grams. Add it.")
            if row == count:
                raise self._wrong_count(n, count, "more")
            section.ids[row] = [self.ids[word] for word in words]
            section.log_probs[row], section.backoffs[row] = log_prob, backoff
            section.lines[row] = self.number
            row += 1
        if row != count:
            raise self._wrong_count(n, count, row)
        return section

    def level(self, section: Section, lower: list[Level]) -> Level:
        """Sort a section. Contexts that it needs are added to `lower`."""
        keys = ngram_keys(lower, section.ids)
        if (keys[1:] > keys[:-1]).all():
            return Level(keys, section.log_probs, section.backoffs)
        order = keys.argsort()
        keys = keys[order]
        if len(repeated := keys[1:][keys[1:] == keys[:-1]]):
            row = order[keys == repeated[0]].max()
            vocabulary = list(self.ids)
            ngram = " ".join(vocabulary[word] for word in section.ids[row])
            raise InputError(
                f"{self._path}:{section.lines[row]}: {ngram!r} is listed twice. "
                "Remove one of its lines."
            )
        return Level(keys, section.log_probs[order], section.backoffs[order])

    def expect(self, heading: str) -> None:
        if self.line != heading:
            raise self._error(f"expected {heading}, not {self.line[:80]!r}.")

    def _entry(self, n: int) -> _Entry:
        # Only spaces and tabs separate fields: other toolkits keep a no-break space inside a word.
        fields = list(filter(None, self.line.replace("\t", " ").split(" ")))
        try:
            log_prob = float(fields[0])
            backoff = float(fields[n + 1]) if len(fields) == n + 2 else 0.0
        except ValueError:
            log_prob = backoff = np.nan
        in_range = log_prob < _MAX_LOG10_PROB and backoff < MAX_LOG10_BACKOFF
        if not in_range or len(fields) not in (n + 1, n + 2):
            raise self._error(
                f"expected a log10 probability of at most 0, {n} word(s) and perhaps a back-off "
                f"weight, not {self.line[:80]!r}."
            )
        return _Entry(fields[1 : n + 1], log_prob * LN_10, backoff * LN_10)

    def _next_line(self) -> str:
        self.line = ""
        while not self.line:
            if self._position == len(self._data):
                block = next(self._blocks, None)
                if block is None:
                    raise InputError(
                        f"{self._path}: the file stops before \\end\\. Copy or make it again."
                    )
                self._start_block(*block)
            end = self._data.index(b"\n", self._position)
            self.line = self._data[self._position : end].decode()
            self._position, self.number = end + 1, self.number + 1
        return self.line

    def _start_block(self, first: int, lines: list[str]) -> None:
        self._data = "\n".join([*lines, ""]).encode()
        self._position, self.number = 0, first - 1

    def _wrong_count(self, n: int, promised: int, found: object) -> InputError:
        return self._error(
            f"the header promises {promised} {n}-grams, and there are {found}. "
            f"If you edited the file, correct its 'ngram {n}=' line."
        )

    def _error(self, message: str) -> InputError:
        return InputError(f"{self._path}:{self.number}: {message}")


def arpa_text(vocabulary: Sequence[str], levels: Sequence[Level]) -> Iterator[str]:
    """Yield the text of an ARPA file, in pieces."""
    yield "\\data\\\n"
    for n, level in enumerate(levels, 1):
        yield f"ngram {n}={len(level.keys)}\n"
    symbols = np.array(vocabulary, dtype=object)
    for n, level in enumerate(levels, 1):
        yield f"\n\\{n}-grams:\n"
        template = "%.7g\t" + " ".join(["%s"] * n) + "%s\n"
        for start in range(0, len(level.keys), _LINES_PER_WRITE):
            rows = np.arange(start, min(start + _LINES_PER_WRITE, len(level.keys)))
            log_probs = np.maximum(level.log_probs[rows] / LN_10, _LOG10_ZERO).tolist()
            backoffs = np.maximum(level.backoffs[rows] / LN_10, _LOG10_ZERO).tolist()
            tails = [f"\t{backoff:.7g}" if backoff else "" for backoff in backoffs]
            columns = symbols[ngram_ids(levels[:n], rows).T].tolist()
            yield "".join(map(template.__mod__, zip(log_probs, *columns, tails, strict=True)))
    yield "\n\\end\\\n"
