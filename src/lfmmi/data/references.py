"""Bringing a corpus's transcripts to the words that a model writes."""

from dataclasses import replace

from lfmmi.data.corpus import Corpus, Split
from lfmmi.lang.lang import Lang
from lfmmi.lang.word_style import WordStyle


def in_words_of(lang: Lang, corpus: Corpus) -> Corpus:
    """The corpus with its compounds joined, and only the model's punctuation in its references.

    A model that writes no full stop would otherwise get the last word of each sentence wrong.
    """
    if corpus.val is not None or corpus.tests:
        style = WordStyle.of_lang(lang)
        val = None if corpus.val is None else _unpunctuated(corpus.val, style)
        tests = {name: _unpunctuated(split, style) for name, split in corpus.tests.items()}
        corpus = replace(corpus, val=val, tests=tests)
    return corpus.with_compounds(lang.units.compounds)


def _unpunctuated(split: Split, style: WordStyle) -> Split:
    if split.is_text:  # An LM's perplexity is that of the text as it was given.
        return split
    texts = [*split.texts, *(skip.reference or "" for skip in split.skipped)]
    words = sorted({word for text in texts for word in text.split()})
    if not style.is_punctuated(words):
        return split
    respelt = dict(zip(words, style.respell(words), strict=True))
    return split.map_texts(
        lambda text: " ".join(part for word in text.split() for part in respelt[word]), now=True
    )
