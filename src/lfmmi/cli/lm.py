"""Estimate an n-gram language model from text, and write it as an ARPA file.

Decode with it as decode.lm=FILE. The smoothing is interpolated modified Kneser-Ney.

Any file may be compressed, with a name that ends in .gz, .xz or .bz2. Words are taken as they are
written. A recogniser brings them to its own case, and drops the punctuation that it cannot write.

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

from lfmmi.cli.arguments import add_overwrite, command_parser
from lfmmi.errors import InputError
from lfmmi.files.missing import unreadable
from lfmmi.files.outputs import Outputs
from lfmmi.files.text import StrPath
from lfmmi.lang.lexicon import Lexicon, lexicon_files, read_words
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
    add_overwrite(parser)
    args = parser.parse_intermixed_args(argv)
    if not args.text and not args.transcripts:
        parser.error("give a TEXT file, or --transcripts")
    return args


def main(argv: list[str]) -> int:
    args = _parse(argv)
    transcripts = [file for path in args.transcripts for file in transcript_files(path)]
    lexicons = [*lexicon_files(args.lexicon), *lexicon_files(args.add_words)]
    inputs = [*args.text, *transcripts, *lexicons]
    _check_inputs(inputs)
    outputs = Outputs("lm", inputs=inputs, overwrite=args.overwrite)
    outputs.check(args.out)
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
    with outputs.writing(args.out):
        lm.write(args.out)
    counts = ", ".join(f"{count:,} {n}-grams" for n, count in enumerate(lm.counts, 1))
    logger.info("Wrote %s: %s.", args.out, counts)
    return 0


def _check_inputs(paths: list[StrPath]) -> None:
    """Fail now, not after minutes of counting."""
    for path in paths:
        try:
            os.stat(path)
        except OSError as error:
            raise unreadable(path, error) from None


def _in_lexicon(path: str, added: set[str]) -> Callable[[str], bool]:
    listed = Vocabulary(Lexicon.read(path).entries)
    return lambda word: word in listed or word in added


def _words_in_case(path: str, sentences: list[str]) -> list[str]:
    """A file's words, tags aside, in the text's case. Otherwise each word would be listed twice."""
    text = [word for sentence in sentences for word in sentence.split()]
    words = [word for word in read_words(path) if not is_tag(word)]
    case = letter_case(text)
    if case is None and letter_case(words):  # Their own case means nothing, so take the commoner.
        case = "upper" if sum(map(str.isupper, text)) > sum(map(str.islower, text)) else "lower"
    return [in_case(word, case) for word in words]
