"""Estimate a word n-gram LM by interpolated modified Kneser-Ney, and write it as an ARPA file.

Any file may be compressed, with a name that ends in .gz, .xz or .bz2. Words are taken as they are
written, so give text in the case and spelling of your transcripts.

examples:
  lfmmi lm books.txt.xz --out lm.arpa.gz --max-ngrams 2000000
  lfmmi lm books.txt.xz --transcripts LibriSpeech/train-clean-5 --out lm.arpa.gz --order 4
  lfmmi lm --transcripts data/train --lexicon lexicon.txt --out lm.arpa
"""

import argparse
import logging
import os
from collections.abc import Callable
from itertools import chain, islice

from lfmmi.cli.arguments import command_parser
from lfmmi.errors import InputError
from lfmmi.files.missing import unreadable
from lfmmi.lang.lexicon import Lexicon, read_words
from lfmmi.lm.estimate import estimate_lm
from lfmmi.lm.texts import read_text, read_transcripts, transcript_files
from lfmmi.text.words import Vocabulary, in_case, is_tag, letter_case

logger = logging.getLogger(__name__)

_CASE_SAMPLE = 10_000  # Sentences that show whether the text is in one case.


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = command_parser("lm", __doc__)
    add = parser.add_argument
    add("text", nargs="*", metavar="TEXT", help="a file with one sentence a line")
    add(
        "--transcripts",
        action="append",
        default=[],
        metavar="PATH",
        help="a file whose lines start with an utterance id, a Kaldi data directory, or a part of "
        "LibriSpeech; may be repeated",
    )
    add("--out", required=True, metavar="FILE", help="the ARPA file to write")
    add("--order", type=int, default=3, metavar="N", help="the longest n-gram (default: 3)")
    add(
        "--max-ngrams", type=int, metavar="N", help="prune to this many n-grams (default: keep all)"
    )
    add("--lexicon", metavar="FILE", help="drop the words that this lexicon lacks")
    add(
        "--add-words",
        metavar="FILE",
        help="include the words of this lexicon or word list, if the text lacks them",
    )
    args = parser.parse_intermixed_args(argv)
    if not args.text and not args.transcripts:
        parser.error("give a TEXT file, or --transcripts")
    return args


def main(argv: list[str]) -> int:
    args = _parse(argv)
    transcripts = [file for path in args.transcripts for file in transcript_files(path)]
    lexicons = filter(None, [args.lexicon, args.add_words])
    _check_paths([*args.text, *transcripts, *lexicons], args.out)
    sentences = chain(*map(read_text, args.text), *map(read_transcripts, transcripts))
    added: list[str] = []
    if args.add_words is not None:
        sample = list(islice(sentences, _CASE_SAMPLE))
        added, sentences = _words_in_case(args.add_words, sample), chain(sample, sentences)
    keep_word = None if args.lexicon is None else _in_lexicon(args.lexicon, set(added))
    try:
        lm = estimate_lm(
            sentences, args.order, vocabulary=added, max_ngrams=args.max_ngrams, keep_word=keep_word
        )
    except MemoryError:
        raise InputError(
            "The n-grams do not fit in memory. Lower --order, or give less text."
        ) from None
    lm.write(args.out)
    counts = ", ".join(f"{count:,} {n}-grams" for n, count in enumerate(lm.counts, 1))
    logger.info("Wrote %s: %s.", args.out, counts)
    return 0


def _check_paths(inputs: list[str | os.PathLike[str]], out: str) -> None:
    """Fail now, not after minutes of counting."""
    if os.path.isdir(out):
        raise InputError(f"--out {out} is a folder. Give a file name, such as lm.arpa.gz.")
    for path in inputs:
        try:
            status = os.stat(path)
        except OSError as error:
            raise unreadable(path, error) from None
        if os.path.exists(out) and os.path.samestat(status, os.stat(out)):
            raise InputError(f"--out {out} is also an input. Give another name.")


def _in_lexicon(path: str, added: set[str]) -> Callable[[str], bool]:
    listed = Vocabulary(Lexicon.read(path).entries)
    return lambda word: word in listed or word in added


def _words_in_case(path: str, sentences: list[str]) -> list[str]:
    """A file's words, tags aside. In another case they would be rivals to the text's own."""
    text = [word for sentence in sentences for word in sentence.split()]
    words = [word for word in read_words(path) if not is_tag(word)]
    case = letter_case(text)
    if case is None and letter_case(words):  # Their own case means nothing, so take the commoner.
        case = "upper" if sum(map(str.isupper, text)) > sum(map(str.islower, text)) else "lower"
    return [in_case(word, case) for word in words]
