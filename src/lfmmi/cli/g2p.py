"""Guess how words are pronounced (grapheme to phoneme), and print lexicon lines.

Punctuation is left out, except in words that the lexicon has with it, such as "Mr.".
Words that the lexicon has keep its pronunciations, without probabilities. Those that cannot be
pronounced are named on standard error, and the exit status is then 1.

examples:
  lfmmi g2p lexicon.txt names.txt > names.dict
  lfmmi g2p lexicon.txt book.txt --oov-only > new.dict
"""

import io
import logging
import sys
from functools import cache

from lfmmi.cli.arguments import command_parser
from lfmmi.errors import InputError
from lfmmi.files.text import read_lines
from lfmmi.support.wording import counted

logger = logging.getLogger(__name__)


def main(argv: list[str]) -> int:
    parser = command_parser("g2p", __doc__)
    parser.add_argument("lexicon", help="a lexicon file or Kaldi dict directory to learn from")
    parser.add_argument("words", help="a file of one word per line, or of any text")
    parser.add_argument(
        "--oov-only", action="store_true", help="print only the words that the lexicon lacks"
    )
    args = parser.parse_args(argv)
    lines = [line for _, line in read_lines(args.words)]

    from lfmmi.lang.g2p import G2p
    from lfmmi.lang.lexicon import Lexicon
    from lfmmi.lang.running_text import WordFinder

    entries = Lexicon.read(args.lexicon).entries
    model = G2p.train(entries)
    headwords = model.headwords(entries)

    @cache
    def headword(word: str) -> str | None:
        """The lexicon's spelling of the word, which may differ in case or Unicode form."""
        return word if word in entries else headwords.get(model.letters(word))

    finder = WordFinder(entries, lambda word: headword(word) is not None)
    words = dict.fromkeys(word for line in lines for word in finder.words(line))
    if not words:
        raise InputError(f"{args.words}: lists no words. Give one per line, or any text.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # A lexicon is UTF-8, whatever the locale.
    guessed, failed = 0, []
    for word in words:
        if (listed := headword(word)) is not None:
            if not args.oov_only:
                for phones in entries[listed]:
                    print(word, *phones)
        elif phones := model.pronounce(word):
            print(word, *phones)
            guessed += 1
        else:
            failed.append(word)
    for word in failed:
        logger.warning("No pronunciation for %r: %s.", word, model.why_not(word))
    logger.info("G2P guessed %d of %s.", guessed, counted(len(words), "word"))
    if failed:
        logger.warning(
            "%s no pronunciation. Extend the lexicon.",
            counted(len(failed), "word has", "words have"),
        )
    return int(bool(failed))
