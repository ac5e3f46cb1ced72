"""Build a decoding graph for a chain or CTC model. Decode with it by decode.graph=FILE.

examples:
  lfmmi graph run/final.ckpt big.graph --lm lm.arpa.gz
  lfmmi graph run/final.ckpt commands.graph --words commands.txt
  lfmmi graph run/final.ckpt names.graph --add-words names.txt --lexicon names.dict
"""

import argparse
import logging
import zipfile
from pathlib import Path

from lfmmi.cli.arguments import add_imports, command_parser
from lfmmi.errors import InputError

logger = logging.getLogger(__name__)


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("graph", __doc__)
    parser.add_argument("checkpoint", help="the model that will decode with the graph")
    parser.add_argument("output", help="the file to write")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--lm", metavar="FILE", help="an ARPA word LM or a text, in place of the checkpoint's")
    add("--words", metavar="FILE", help="a word a line, all equally likely, in place of an LM")
    add = parser.add_argument
    add("--add-words", metavar="FILE", help="a word a line, to add to the LM")
    add("--lexicon", metavar="PATH", help="pronunciations that add to or replace the model's")
    add_imports(parser)
    return parser


def main(argv: list[str]) -> None:
    args = _parser().parse_args(argv)
    inputs = filter(None, [args.checkpoint, args.lm, args.words, args.add_words, args.lexicon])
    if Path(args.output).resolve() in [Path(each).resolve() for each in inputs]:
        raise InputError(f"{args.output}: is also an input. Give the graph another name.")
    if Path(args.output).exists() and not _is_graph(args.output):
        raise InputError(
            f"{args.output}: exists, and is not a decoding graph. The second argument is the file "
            "to write; an LM goes after --lm."
        )

    from lfmmi.cli.imports import import_modules
    from lfmmi.decoding.graph.builder import build_decoding_graph
    from lfmmi.decoding.graph.grammar import word_list_lm
    from lfmmi.lang.lexicon import read_word_list
    from lfmmi.lm.load import read_word_lm
    from lfmmi.models.checkpoint import load_checkpoint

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
    word_lm = system.word_lm
    if args.lm:
        word_lm = read_word_lm(args.lm)
    elif args.words:
        word_lm = word_list_lm(read_word_list(args.words))
    if word_lm is None:
        raise InputError(f"{args.checkpoint}: holds no word LM. Give --lm or --words.")
    added = read_word_list(args.add_words) if args.add_words else []
    logger.info("Building the graph of an LM of %d words.", len(word_lm.words))
    graph = build_decoding_graph(system.lang, word_lm, lexicon=args.lexicon, add_words=added)
    graph.save(args.output)
    size = f"{len(graph.words):,} words, {graph.num_states:,} states, {graph.num_arcs:,} arcs"
    print(f"{args.output}: {size}")


def _is_graph(path: str) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return "final_cost.npy" in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return Path(path).is_file() and not Path(path).stat().st_size  # As mktemp leaves one.
