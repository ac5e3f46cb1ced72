"""Reading a text, and scoring it with an n-gram or neural language model."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

from lfmmi.errors import InputError
from lfmmi.evaluation.lm.segmenters import CONTINUES, WORD_START, Segmenter, join_pieces
from lfmmi.evaluation.perplexity import Totals
from lfmmi.files.text import StrPath, read_lines
from lfmmi.lang.units.lm_units import piece_examples
from lfmmi.lm.texts import notice_ids
from lfmmi.support.progress import progress
from lfmmi.support.wording import counted
from lfmmi.text.words import split_words

if TYPE_CHECKING:
    from lfmmi.lm.ngram import ArpaLm

_SENTENCES_PER_BLOCK = 4096


class TokenizedSentence(NamedTuple):
    words: list[str]
    tokens: list[str]


@dataclass
class TextScore:
    """The sums over the scored sentences, the number left out, and notes for the user."""

    totals: Totals
    skipped: int = 0
    notes: list[str] = field(default_factory=list)
    known_word_ppl: float | None = None  # Over the words that an n-gram model has, and the ends.


def read_sentences(
    path: StrPath, segmenter: Segmenter | None, *, ids: bool
) -> list[TokenizedSentence]:
    """Read one sentence a line, after its id if `ids` or if the lines plainly have ids.

    Pieces marked by `@@` or `▁` are joined into words. With no `segmenter`, they are the tokens.
    """
    sentences = []
    lines = [line for _, line in read_lines(path)]
    ids = ids or notice_ids(path, lines)
    for line in lines:
        tokens = split_words(line)
        if ids:
            tokens = tokens[1:]
        words = join_pieces(tokens) if CONTINUES in line or WORD_START in line else tokens
        sentences.append(TokenizedSentence(words, segmenter(words) if segmenter else tokens))
    if not any(sentence.words for sentence in sentences):
        raise InputError(f"{path}: holds no words. Give a text with one sentence a line.")
    return sentences


def count_text(
    sentences: list[TokenizedSentence],
    vocabulary: Collection[str] | None = None,
    log_prob: float = 0.0,
) -> Totals:
    tokens = Counter(token for sentence in sentences for token in sentence.tokens)
    unknown = None
    if vocabulary is not None:
        unknown = sum(count for token, count in tokens.items() if token not in vocabulary)
    return Totals(
        log_prob=log_prob,
        words=sum(len(sentence.words) for sentence in sentences),
        sentences=len(sentences),
        tokens=tokens.total(),
        unknown=unknown,
    )


def score_with_arpa(lm: "ArpaLm", sentences: list[TokenizedSentence]) -> TextScore:
    """Score unknown tokens as `<unk>`, as KenLM does. If the LM has none, skip their sentence."""
    tokens = {token for sentence in sentences for token in sentence.tokens}
    _check_same_units(lm, tokens)
    known = {token for token in tokens if lm.find(token) not in (None, lm.unknown_word)}
    unknown = Counter(
        token for sentence in sentences for token in sentence.tokens if token not in known
    )
    folded = {word.casefold() for word in lm.words if word != lm.unknown_word}
    recased = sum(count for token, count in unknown.items() if token.casefold() in folded)
    if recased > sum(len(sentence.tokens) for sentence in sentences) / 2:
        raise InputError("The text and the LM differ in letter case. Convert the text to the LM's.")

    scores = lm.word_log_probs(sentence.tokens for sentence in sentences)
    sums = [float(score.sum()) for score in scores]
    kept = list(compress(sentences, map(math.isfinite, sums)))
    totals = count_text(kept, known, math.fsum(filter(math.isfinite, sums)))
    result = _text_score(totals, len(sentences), unknown)
    if unknown and all(sentence.tokens == sentence.words for sentence in sentences):
        known_scores = [
            score
            for sentence, row in zip(sentences, scores, strict=True)
            for word, score in zip([*sentence.words, None], row.tolist(), strict=True)
            if word not in unknown
        ]
        among_known = Totals(math.fsum(known_scores), len(known_scores), sentences=0)
        result.known_word_ppl = among_known.perplexities()["word_ppl"]
    return result


def _check_same_units(lm: "ArpaLm", tokens: set[str]) -> None:
    text_pieces, lm_pieces = piece_examples(tokens), piece_examples(lm.words)
    # A short text may happen to have no word in pieces, and then the LM has all its tokens.
    if bool(text_pieces) != bool(lm_pieces) and not all(map(lm.find, text_pieces or tokens)):
        raise InputError(
            f"The text and the LM are over other units: only the {'text' if text_pieces else 'LM'} "
            f"has pieces such as {' '.join(text_pieces or lm_pieces)}. Split the text as the LM's "
            "was, with --sentencepiece, --bpe-codes or --units."
        )


def score_with_checkpoint(path: StrPath, sentences: list[TokenizedSentence]) -> TextScore:
    import torch

    from lfmmi.models.checkpoint import load_checkpoint
    from lfmmi.text.normalize import normalize_text

    system = load_checkpoint(path)
    model, lang = system.model.token_lm(), system.lang
    if model is None or lang is None:
        raise InputError(
            f"{path}: a {system.spec['kind']} model needs audio. Run `lfmmi evaluate` with it, "
            "and give that folder with --records."
        )
    texts = [" ".join(sentence.words) for sentence in sentences]
    if system.normalize_text:
        texts = [lang.units.compounds.join(normalize_text(text)) for text in texts]
    unknown: Counter[str] = Counter()
    kept = []
    for text in texts:
        oovs = lang.unknown_words(text)
        unknown.update(oovs or lang.replaced_words(text))
        if not oovs:
            kept.append(text)
    tokens = [lang.encode(text) for text in kept]
    system.model.to("cuda" if torch.cuda.is_available() else "cpu")
    log_probs: list[float] = []
    with progress("Scoring", len(tokens), "sentences") as advance:
        for first in range(0, len(tokens), _SENTENCES_PER_BLOCK):
            block = tokens[first : first + _SENTENCES_PER_BLOCK]
            log_probs += model.sentence_log_probs(block)
            advance(len(block))
    totals = Totals(
        log_prob=math.fsum(log_probs),
        words=sum(len(text.split()) for text in kept),
        sentences=len(kept),
        tokens=sum(map(len, tokens)),
        unknown=sum(token == lang.unknown_token for row in tokens for token in row),
    )
    result = _text_score(totals, len(texts), unknown)
    if system.normalize_text:
        result.notes.append("The text was normalised, as the model's training text was.")
    return result


def _text_score(totals: Totals, sentences: int, unknown: Counter[str]) -> TextScore:
    result = TextScore(totals, sentences - totals.sentences)
    if result.skipped:
        result.notes.append(
            f"Left out: {result.skipped} of {counted(sentences, 'sentence')}, to which the model "
            "gives no probability. Compare only with metrics over the same sentences."
        )
    if unknown:
        commonest = ", ".join(f"{word} ({count})" for word, count in unknown.most_common(5))
        result.notes.append(f"Commonest unknown: {commonest}.")
    return result
