"""Store a model's words, pronunciations and language model (LM) in one file.

Use it to change the words that a chain or CTC model can recognise, and decode
with decode.graph=FILE. For another LM alone, decode.lm=FILE is enough.

examples:
  lfmmi graph run/final.ckpt big.graph --lm lm.arpa.gz
  lfmmi graph run/final.ckpt commands.graph --words commands.txt
  lfmmi graph run/final.ckpt names.graph --add-words names.txt --lexicon names.dict
"""

import argparse
import sys
from pathlib import Path

from lfmmi.cli.arguments import add_imports, add_overwrite, command_parser
from lfmmi.cli.imports import import_modules, without_collecting_garbage
from lfmmi.errors import InputError
from lfmmi.files.atomic import is_stream
from lfmmi.files.outputs import Outputs


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("graph", __doc__)
    parser.add_argument("checkpoint", help="the model that will decode with the graph")
    parser.add_argument("output", help="the file to write")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--lm", metavar="FILE", help="an ARPA word LM or a text, in place of the checkpoint's")
    add("--words", metavar="FILE", help="equally likely words, one on each line, in place of an LM")
    add = parser.add_argument
    add("--add-words", metavar="FILE", help="words to add to the LM, one on each line")
    add("--lexicon", metavar="PATH", help="pronunciations that add to or replace the model's")
    add_overwrite(parser)
    add_imports(parser)
    return parser


def main(argv: list[str]) -> None:
    args = _parser().parse_args(argv)

    from lfmmi.lang.lexicon import lexicon_files, read_word_list

    outputs = Outputs(
        "graph",
        inputs=[
            args.checkpoint,
            args.lm,
            args.words,
            args.add_words,
            *lexicon_files(args.lexicon),
        ],
        overwrite=args.overwrite,
        is_own=_is_graph_file,
    )
    outputs.check(args.output)

    with without_collecting_garbage():
        from lfmmi.decoding.graph.builder import build_decoding_graph
        from lfmmi.decoding.graph.speller import Speller
        from lfmmi.lang.word_style import WordStyle
        from lfmmi.lm.load import read_word_lm
        from lfmmi.lm.ngram import ArpaLm
        from lfmmi.models.checkpoint import load_checkpoint
        from lfmmi.text.words import words_in_case

    import_modules(vars(args))
    system = load_checkpoint(args.checkpoint)
    if "graph" not in system.model.searches:
        raise InputError(
            f"{args.checkpoint}: a {system.spec['kind']} model cannot decode through a graph. "
            "Give a chain or CTC model."
        )
    if system.lang is None:
        raise InputError(
            f"{args.checkpoint}: the model was trained on imported graphs, so it has no lexicon. "
            "Decode with Kaldi's graph: decode.graph=HCLG.fst decode.transition_model=final.mdl."
        )
    speller = Speller(system.lang, args.lexicon)
    word_lm = system.word_lm
    if args.lm:
        style = WordStyle.of_lang(system.lang, speller.lexicon_words)
        word_lm = read_word_lm(args.lm, style=style)
    elif args.words:
        # In one case first, or a word that is listed in two would be twice as likely.
        words = words_in_case(
            read_word_list(args.words), system.lang.case, known=system.lang.units.ids
        )
        word_lm = ArpaLm.uniform(words)
    if word_lm is None:
        raise InputError(f"{args.checkpoint}: holds no word LM. Give --lm or --words.")
    added = read_word_list(args.add_words) if args.add_words else []
    graph = build_decoding_graph(system.lang, word_lm, speller=speller, add_words=added)
    with outputs.writing(args.output):
        graph.save(args.output)
    size = f"{len(graph.words):,} words, {sum(word_lm.counts):,} n-grams"
    print(f"{args.output}: {size}", file=sys.stderr if is_stream(args.output) else sys.stdout)


def _is_graph_file(path: Path) -> bool:
    from lfmmi.decoding.graph.store import is_graph_file

    return is_graph_file(path)
