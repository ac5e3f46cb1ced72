"""`Lang`: everything that turns text into graphs, kept together so that the graphs agree."""

from __future__ import annotations

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from lfmmi.errors import InputError
from lfmmi.graphs.ctc import ctc_graphs
from lfmmi.graphs.graph import Graph, graph_from_fst
from lfmmi.lang.config import LangConfig
from lfmmi.lang.grammar.phone_lm import PhoneLm
from lfmmi.lang.grammar.sentence import SentenceAcceptor, Spellings, fewest_frames
from lfmmi.lang.grammar.token_counts import TokenCounts, sample_streams
from lfmmi.lang.grammar.word_loop import WordLoop
from lfmmi.lang.migrations import FORMAT, migrated
from lfmmi.lang.topology import Hmm, choose_biphones
from lfmmi.lang.units.base import Units, UnknownWordError
from lfmmi.lang.units.characters import Characters
from lfmmi.lang.units.phones import Phones
from lfmmi.lang.units.subwords import Subwords
from lfmmi.lang.units.words import Words
from lfmmi.support.arrays import Ints
from lfmmi.text.words import letter_case, split_words

if TYPE_CHECKING:
    import torch

_UNITS: dict[str, type[Units]] = {cls.kind: cls for cls in (Phones, Characters, Words, Subwords)}

logger = logging.getLogger(__name__)


class Lang:
    """What a model knows about its language: its units, and how words are spelt in them.

    It turns transcripts into what a loss needs: tokens for CTC, and numerator and denominator
    graphs for LF-MMI. Make one with `build`.

    Attributes:
        grammar: which token sequences the denominator has, and their weights. None without MMI.
        case: "upper" or "lower" if the training transcripts were all in that case.
    """

    def __init__(
        self, units: Units, hmm: Hmm, grammar: PhoneLm | WordLoop | None, case: str | None
    ) -> None:
        self.units = units
        self.hmm = hmm
        self.grammar = grammar
        self.case = case

    @classmethod
    def build(
        cls,
        transcripts: Iterable[str],
        config: LangConfig | None = None,
        *,
        mmi: bool = True,
        normalize: Callable[[str], str] | None = None,
    ) -> Lang:
        """Learn the units, and what else the criterion needs, from the training transcripts.

        Args:
            mmi: False for a CTC, transducer or language model, which has the CTC topology, no
                context and no denominator.
            normalize: what the transcripts went through, so that the lexicon's words can too.
        """
        config = config or LangConfig()
        topology = config.topology if mmi else "ctc"
        for name in ("context", "denominator"):
            value = getattr(config, name)
            if not mmi and value != getattr(LangConfig, name):
                raise InputError(f"lang.{name}={value} is for LF-MMI. Drop it, or use model=chain.")
        if isinstance(transcripts, str):
            raise InputError("The transcripts are one string. Give a list of sentences.")
        texts = [" ".join(split_words(text)) if "<" in text else text for text in transcripts]
        words = Counter(word for text in texts for word in text.split())
        if not words:
            raise InputError("The training transcripts hold no words. Check the corpus's text.")
        units = _build_units(texts, words, config, topology, normalize)
        if units.compounds.words:
            texts = list(map(units.compounds.join, texts))
            words = Counter(word for text in texts for word in text.split())
        for name in ("homophone_min_count", "word_initial_min_count", "g2p"):
            if getattr(config, name) and units.kind != "phones":
                raise InputError(f"lang.{name} is for phones. Set lang.lexicon, or drop it.")
        oov = check_coverage(words, units, config)
        size = len(units.tokens)
        biphones: Ints = np.zeros(0, np.int64)
        grammar: PhoneLm | WordLoop | None = None
        if mmi:
            usable = [text for text in texts if not oov or oov.isdisjoint(text.split())]
            if not usable:
                raise UnknownWordError(
                    sorted(oov)[:10], f"Every transcript has such a word. {units.remedy}"
                )
            order = config.phone_lm_order
            counts = TokenCounts.count(sample_streams(usable, units, config), max(order, 2), size)
            if config.denominator == "word_loop":
                grammar = WordLoop.build(units, words)
            else:
                grammar = PhoneLm.estimate(
                    counts.lowered(order), config.phone_lm_extra_states, config.phone_lm_smoothing
                )
            if config.context == "biphone":
                pairs = counts.lowered(2)
                min_count = config.biphone_min_count
                biphones = choose_biphones(pairs.ngrams, pairs.counts, size, min_count)
        return cls(units, Hmm(topology, size, biphones), grammar, letter_case(words))

    @property
    def kind(self) -> str:
        """One of "phones", "characters", "words" and "subwords"."""
        return self.units.kind

    @property
    def topology(self) -> str:
        """How units map to the columns of the scores: "chain" or "ctc"."""
        return self.hmm.topology

    @property
    def mmi(self) -> bool:
        """Whether it was built for LF-MMI, and so has a denominator."""
        return self.grammar is not None

    @property
    def tokens(self) -> list[str]:
        """The name of each token, by its number. Number 0 is the blank."""
        return self.units.tokens

    @property
    def num_classes(self) -> int:
        """The width of the network's output."""
        return self.hmm.num_classes

    @property
    def unknown_token(self) -> int | None:
        """The token that stands for a word or piece outside the vocabulary."""
        return self.units.unknown_token

    @property
    def spells_words(self) -> bool:
        """Whether `decode` gives words. Phones need a decoding graph for that."""
        return self.kind != "phones"

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two of these only if they compile the same graphs."""
        return _digest(self.state_dict())

    @cached_property
    def columns_fingerprint(self) -> str:
        """Equal for two of these if their score columns mean the same.

        Stored decoding graphs hold it, so its value must stay the same in every release.
        """
        return _digest([self.tokens, self.topology, self.hmm.biphones.tolist()])

    def unknown_words(self, text: str) -> list[str]:
        """The words of `text` that it cannot spell, and for which it has no unknown word.

        With a word loop, also those that the loop lacks.
        """
        known = self.grammar.has if isinstance(self.grammar, WordLoop) else self.units.spellings
        return [word for word in split_words(text) if not known(word)]

    def replaced_words(self, text: str) -> list[str]:
        """The OOV words that the unknown word or piece stands for."""
        units = self.units
        return [
            word
            for word in split_words(text)
            if not units.own_spellings(word) and units.spellings(word)
        ]

    def spell(self, text: str) -> Spellings:
        """Each word's spellings, or an `UnknownWordError`."""
        words = [self.units.spellings(word) for word in split_words(text)]
        if all(words):
            return words
        unknown = list(
            dict.fromkeys(word for word in split_words(text) if not self.units.spellings(word))
        )
        remedy = self.units.remedy
        for case, recase in (("upper", str.upper), ("lower", str.lower)):
            if all(self.units.own_spellings(recase(word)) for word in unknown):
                remedy = f"They are known in {case} case: change the text to match."
        raise UnknownWordError(unknown, remedy)

    def encode(self, text: str) -> list[int]:
        """The tokens of each word's likeliest spelling, with no optional silence."""
        tokens: list[int] = []
        for spellings in self.spell(text):
            if tokens and self.units.separator:
                tokens.append(self.units.separator)
            tokens += spellings[0].tokens
        return tokens

    def decode(self, tokens: Sequence[int] | torch.Tensor) -> str:
        """The text that tokens spell, or for phones their names. Blanks are skipped."""
        ids = [int(token) for token in tokens]
        if not all(0 <= token < len(self.tokens) for token in ids):
            raise InputError(f"Tokens must be from 0 to {len(self.tokens) - 1}; got {ids}.")
        return self.units.decode([token for token in ids if token])

    def numerator(self, text: str) -> Graph:
        """The graph of all the ways to say `text`, with the weights that the denominator gives
        them.

        Without LF-MMI, it is the CTC graph of `encode`. With a phone language model, sentences that
        sound the same each get the whole of their shared probability. In a word loop they have
        separate paths, and divide it.
        """
        if self.grammar is None:
            return ctc_graphs([self.encode(text)])[0]
        if isinstance(self.grammar, WordLoop):
            tokens = self.grammar.paths(self.spell(text))
        else:
            tokens = SentenceAcceptor.build(self.spell(text), self.units).weighted_by(self.grammar)
        if tokens.final_cost.min() == np.inf:
            return Graph.empty()
        return graph_from_fst(self.hmm.expand(tokens), "The numerator")

    def min_frames(self, text: str) -> int:
        """The fewest output frames in which `text` can be said.

        An unsmoothed phone language model, or a word loop, may lack a path that is so short.
        """
        words = self.spell(text)
        used = words if self.mmi else [spellings[:1] for spellings in words]
        return fewest_frames(used, self.units, self.hmm)

    def denominator(self) -> Graph:
        """The graph of all likely sequences: the phone language model, or the word loop.

        Use it as `Denominator(lang.denominator(), boundary="graph")`.
        """
        return self._denominator

    @cached_property
    def _denominator(self) -> Graph:
        if self.grammar is None:
            raise InputError("This Lang has no denominator. Build it with mmi=True.")
        return graph_from_fst(self.hmm.expand(self.grammar.fst), "The denominator")

    def state_dict(self) -> dict[str, Any]:
        """Plain values and numpy arrays. No file is needed to restore the Lang from them."""
        grammar = self.grammar
        return {
            "format": FORMAT,
            "kind": self.kind,
            "units": self.units.state_dict(),
            "topology": self.topology,
            "biphones": self.hmm.biphones.copy(),
            "phone_lm": grammar.state_dict() if isinstance(grammar, PhoneLm) else None,
            "word_loop": list(grammar.words) if isinstance(grammar, WordLoop) else None,
            "case": self.case,
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Lang:
        """Restore what `state_dict` returned, in this release or an earlier one."""
        state = migrated(state)
        units = _UNITS[state["kind"]](**state["units"])
        hmm = Hmm(state["topology"], len(units.tokens), np.asarray(state["biphones"]))
        grammar: PhoneLm | WordLoop | None = None
        if state["word_loop"] is not None:
            grammar = WordLoop(units, tuple(state["word_loop"]))
        elif state["phone_lm"] is not None:
            grammar = PhoneLm.from_state_dict(state["phone_lm"])
        return cls(units, hmm, grammar, state["case"])

    def __repr__(self) -> str:
        return f"Lang({self.kind}, topology={self.topology}, classes={self.num_classes})"


def _build_units(
    texts: list[str],
    words: Counter[str],
    config: LangConfig,
    topology: str,
    normalize: Callable[[str], str] | None,
) -> Units:
    silence = topology == "chain" and config.silence_phone is not None  # CTC has its blank.
    if config.sentencepiece_model or config.units in ("bpe", "unigram"):
        return Subwords.build(texts, config, silence)
    if config.units == "words":
        return Words.build(words, config, silence)
    if config.vocab_size is not None:
        raise InputError("lang.vocab_size needs lang.units=bpe, unigram or words. Set one.")
    if config.lexicon and config.units != "characters":
        return Phones.build(words, config, silence, normalize)
    return Characters.build(words, silence)


def check_coverage(words: Counter[str], units: Units, config: LangConfig) -> set[str]:
    """Report the OOV words, and return those that no unknown word or piece stands for."""
    missing = Counter({word: n for word, n in words.items() if not units.own_spellings(word)})
    if not missing:
        return set()
    commonest = ", ".join(f"{word} ({count})" for word, count in missing.most_common(10))
    source = config.sentencepiece_model or (config.lexicon if units.kind == "phones" else None)
    source = source or "The vocabulary"
    recased = sum(
        count
        for word, count in missing.items()
        if units.own_spellings(word.upper()) or units.own_spellings(word.lower())
    )
    if 2 * recased > words.total():
        raise InputError(
            f"{source}: its case does not match the transcripts', as in {commonest}. "
            "Change the case of one to match the other."
        )
    if len(missing) == len(words):
        raise InputError(
            f"{source}: covers no word of the transcripts, such as {commonest}. "
            "Check that it belongs to this corpus."
        )
    oov = {word for word in missing if not units.spellings(word)}
    advice = ""
    if units.kind == "phones":
        advice = f". {units.remedy}" if config.g2p else ". lang.g2p=true guesses pronunciations."
    logger.warning(
        "%s lacks %d of the transcripts' words (%.2f%% of the text); %s. Commonest: %s%s",
        source,
        len(missing),
        100 * missing.total() / words.total(),
        "utterances with them are not trained on" if oov else "they are trained as unknown",
        commonest,
        advice,
    )
    return oov


def _digest(value: Any) -> str:
    if isinstance(value, dict):
        value = [(key, _digest(item)) for key, item in value.items()]
    data = value.tobytes() if isinstance(value, np.ndarray) else ascii(value).encode()
    return hashlib.sha256(data).hexdigest()[:16]
