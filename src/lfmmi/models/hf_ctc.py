"""`hf:NAME`: a CTC model of `transformers`, read as a checkpoint of a `CtcModel`."""

import os
from typing import Any

import numpy as np

from lfmmi.errors import InputError
from lfmmi.lang.lang import Lang
from lfmmi.lang.topology import Hmm
from lfmmi.lang.units.base import BLANK, SPACE
from lfmmi.lang.units.characters import Characters
from lfmmi.models.encoders.backbones import load_ctc_model, read_config
from lfmmi.models.table import with_defaults
from lfmmi.text.words import is_tag, letter_case

PREFIX = "hf:"
# Its scores are so peaked that a narrow search finds the same words. What needs their rivals too,
# such as `nbest`, gets the usual beams.
_NARROW_BEAMS = {"beam": 8.0, "min_active": 4, "lattice_beam": 0.0, "widen_beams": True}
# Such a model knows much of the language already, so an LM gets less weight than with our own,
# and may be overruled by a word that it lacks. `benchmarks/hf_decoding.py --tune` compares others.
DECODE = {"method": "greedy", "lm_weight": 0.25, "spelling_cost": 1.5, **_NARROW_BEAMS}


def read_hf_ctc(source: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a checkpoint's description, but for its format, and the model's weights.

    Args:
        source: "hf:", then a name on the Hugging Face Hub or a folder.
    """
    name = os.path.expanduser(source.removeprefix(PREFIX))
    config = read_config(name)
    model, tokenizer = load_ctc_model(name, config)
    columns, lang = _characters(source, tokenizer, model.lm_head.out_features)
    weights = {f"encoder.backbone.model.{k}": w for k, w in model.base_model.state_dict().items()}
    weights |= {f"head.{key}": w[columns] for key, w in model.lm_head.state_dict().items()}
    encoder = {"kind": "pretrained", "name": name, "config": config}
    description = {
        "model": with_defaults({"kind": "ctc", "encoder": encoder}),
        "features": {"kind": "waveform"},
        "num_classes": lang.num_classes,
        "decode": dict(DECODE),
        "normalize_text": False,
        "lang": lang.state_dict(),
        "denominator": None,
        "word_lm": None,
        "provenance": {"version": None},
        "left_out": {},
    }
    return description, weights


def _characters(source: str, tokenizer: Any, size: int) -> tuple[list[int], Lang]:
    """The model's columns in our order, which starts with the blank and the space."""
    names = {column: token for token, column in tokenizer.get_vocab().items() if column < size}
    spaces = [c for c, token in names.items() if token in (tokenizer.word_delimiter_token, " ")]
    blank = tokenizer.pad_token_id
    longer = sum(len(token) > 1 and not is_tag(token) for token in names.values())
    if not spaces or blank not in names or 2 * longer > size:
        raise InputError(
            f"{source}: its vocabulary is not characters with a blank and a word delimiter. "
            "Choose another model, or train on its encoder with model/encoder=pretrained."
        )
    columns = list(dict.fromkeys([blank, spaces[0], *range(size)]))
    tokens = [names.get(column, f"<unused{column}>") for column in columns[2:]]
    if tokenizer.do_lower_case:
        tokens = [token.lower() for token in tokens]
    # As the silence, the space may also begin and end an utterance, where these models put one.
    units = Characters([BLANK, SPACE, *tokens], Characters.separator)
    hmm = Hmm("ctc", size, np.zeros(0, np.int64))
    return columns, Lang(units, hmm, None, letter_case(tokens))
