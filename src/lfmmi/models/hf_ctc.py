"""`hf:NAME`: a CTC model of `transformers`, read as a checkpoint of a `CtcModel`."""

import os
from typing import Any

from lfmmi.models.encoders.hub import load_ctc_model, read_config
from lfmmi.models.hf_vocabulary import read_vocabulary
from lfmmi.models.table import portable_spec, with_defaults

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
        source: "hf:", then a name on the Hugging Face Hub or a folder, and then, for a
            multilingual model, perhaps ":" and a language.
    """
    name, language = _name_and_language(os.path.expanduser(source.removeprefix(PREFIX)))
    config = read_config(name)
    model, tokenizer = load_ctc_model(name, config, language)
    columns, lang = read_vocabulary(source, model, tokenizer)
    weights = {}
    for key, weight in model.base_model.state_dict().items():
        weights[f"encoder.backbone.model.{key}"] = weight
    for key, weight in model.lm_head.state_dict().items():
        weights[f"head.{key}"] = weight[columns]
    encoder = {"kind": "pretrained", "name": name, "config": config}
    description = {
        "model": portable_spec(with_defaults({"kind": "ctc", "encoder": encoder})),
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


def _name_and_language(text: str) -> tuple[str, str | None]:
    if ":" not in text or os.path.isdir(text):
        return text, None
    name, _, language = text.rpartition(":")
    return name, language
