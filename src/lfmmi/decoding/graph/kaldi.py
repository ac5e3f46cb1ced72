"""Decoding graphs that Kaldi built."""

from dataclasses import replace

import numpy as np

from lfmmi.decoding.graph.arc_table import ArcTable
from lfmmi.decoding.graph.store import DecodingGraph
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath, read_lines
from lfmmi.graphs.fst_file import read_fst
from lfmmi.lang.kaldi.transition_model import TransitionModel


def read_kaldi_graph(hclg: StrPath, transition_model: StrPath, words: StrPath) -> DecodingGraph:
    """Read an `HCLG.fst`, with the `final.mdl` or `0.trans_mdl` and the `words.txt` behind it."""
    fst = read_fst(hclg)
    if fst.start < 0 or not fst.ilabel.any():
        raise InputError(f"{hclg}: the FST is empty. Make it again.")
    model = TransitionModel.read(transition_model)
    if fst.ilabel.max() > model.num_transition_ids:
        raise InputError(
            f"{hclg}: has transition id {fst.ilabel.max()}, and {transition_model} has only "
            f"{model.num_transition_ids}. Give the model that the graph was built from."
        )
    symbols = _read_symbols(words)
    used, olabel = np.unique(np.append(fst.olabel, 0), return_inverse=True)
    if absent := [label for label in used[1:].tolist() if label not in symbols]:
        raise InputError(
            f"{words}: has no word {absent[0]}, which {hclg} uses. "
            "Give the words.txt that lies beside the graph."
        )
    ilabel = (model.pdfs[fst.ilabel] + 1).astype(np.int32)
    relabelled = replace(
        fst,
        ilabel=ilabel,
        olabel=olabel[:-1].astype(np.int32),
        input_symbols=None,
        output_symbols=None,
    )
    names = [symbols[label] for label in used[1:].tolist()]
    try:
        table = ArcTable.from_fst(relabelled)
        table.check(model.num_pdfs, len(names))
    except InputError as error:
        raise InputError(f"{hclg}: {error}") from None
    return DecodingGraph(table, names, model.num_pdfs, "kaldi")


def _read_symbols(path: StrPath) -> dict[int, str]:
    symbols: dict[int, str] = {}
    for number, line in read_lines(path):
        # As in an ARPA file, any other white space belongs to the word.
        *word, index = filter(None, line.replace("\t", " ").split(" "))
        if len(word) != 1 or not (index.isdecimal() and len(index) < 11):
            raise InputError(f"{path}:{number}: expected a word and its number, not {line[:80]!r}.")
        if symbols.setdefault(int(index), word[0]) != word[0]:
            raise InputError(f"{path}:{number}: two words have the number {index}. Keep one.")
    return symbols
