"""Opening `decode.rescore_lm`: an ARPA file or text, a `model=lm` checkpoint, or `hf:NAME`."""

import os
import zipfile
from collections.abc import Sequence

from lfmmi.decoding.lattices.neural_rescoring import CausalLmRescorer, TokenLmRescorer
from lfmmi.decoding.lattices.rescoring import NgramRescorer, RescoringLm
from lfmmi.errors import InputError
from lfmmi.lang.units.lm_units import check_word_lm, piece_examples
from lfmmi.lang.word_style import WordStyle
from lfmmi.lm.load import read_word_lm
from lfmmi.recognizer.searches.graph_config import GraphConfig
from lfmmi.support.hugging_face import import_transformers, loading
from lfmmi.text.words import letter_case


def load_rescoring_lm(config: GraphConfig, vocabulary: Sequence[str]) -> RescoringLm:
    """`vocabulary` is the decoding graph's."""
    name = str(config.rescore_lm)
    if not config.lattice_beam:
        raise InputError("decode.rescore_lm needs lattices. Set decode.lattice_beam above 0.")
    if name.startswith("hf:"):
        lm = _causal_lm(name, recase=letter_case(vocabulary) is not None)
    elif os.path.isfile(name) and zipfile.is_zipfile(name):  # A pipe can be opened only once.
        from lfmmi.models.checkpoint import load_checkpoint

        system = load_checkpoint(name)
        if system.model.token_lm() is None or system.lang is None:
            raise InputError(f"{name}: not a language model. Train one with model=lm.")
        lm = TokenLmRescorer(system.model, system.lang)
    else:
        ngrams = read_word_lm(name, style=WordStyle.of_words(vocabulary))
        if not piece_examples(vocabulary):
            check_word_lm(ngrams.words, None, name)
        lm = NgramRescorer(ngrams)
    if not any(map(lm.knows, vocabulary)):
        raise InputError(
            f"{name}: has none of the graph's words, such as {', '.join(vocabulary[:5])}. "
            "Check that it is for the same language and script."
        )
    return lm


def _causal_lm(name: str, recase: bool) -> RescoringLm:
    import torch

    transformers, source = import_transformers(), name.removeprefix("hf:")
    remedy = (
        "Give the name of a causal LM on the Hugging Face Hub, or a folder from its "
        "save_pretrained."
    )
    with loading(name, remedy):
        model = transformers.AutoModelForCausalLM.from_pretrained(
            source, dtype=torch.float32, trust_remote_code=False, use_kernels=False
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    return CausalLmRescorer(name, model.eval(), tokenizer, recase)
