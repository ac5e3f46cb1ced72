"""What a model is, for `lfmmi info` and for the card of an export."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from lfmmi.lang.topology import explain_classes
from lfmmi.models.exported import ExportedModel
from lfmmi.models.specs import ensemble_members
from lfmmi.recognizer.searches import search_config
from lfmmi.support.wording import counted

if TYPE_CHECKING:
    from lfmmi.models.checkpoint import System

_MAX_LISTED = 12
# The Hugging Face Hub reads the lines between the dashes.
_CARD = """\
---
library_name: lfmmi
pipeline_tag: automatic-speech-recognition
tags: [onnx]
---
# A speech recogniser exported by lfmmi

{facts}

Any test results are the checkpoint's, with the LM and the settings of its run.

## Use
{usage}"""
_USAGE = """\
It needs lfmmi and ONNX Runtime, but not torch. `MODEL` is this folder, or `hf:NAME` on the Hub.

    lfmmi transcribe MODEL talk.wav

In Python:

    import lfmmi

    print(lfmmi.load("MODEL").transcribe("talk.wav").text)
"""


def model_card(model: System | ExportedModel, usage: str = _USAGE) -> str:
    """Markdown. The facts are an indented block, so that no token is taken for markup."""
    rows = fact_rows(model_facts(model))
    return _CARD.format(
        facts="\n".join(f"    {label:<12}{text}" for label, text in rows), usage=usage
    )


def model_facts(
    description: System | ExportedModel, file_bytes: int | None = None
) -> dict[str, Any]:
    """Plain values, with every option. `file_bytes` is the size of a checkpoint."""
    if isinstance(description, ExportedModel):
        parameters, export = description.parameters, {"int8": description.int8}
        file_bytes = sum(path.stat().st_size for path in description.files.values())
    else:
        parameters = sum(parameter.numel() for parameter in description.model.parameters())
        export = None
    lang, lm = description.lang, description.word_lm
    takes_audio = "encoder" in description.spec
    units = None
    if lang is not None:
        units = {"kind": lang.kind, "topology": lang.topology, "tokens": lang.tokens[1:]}
    config = search_config(description, {}, warn=False)
    return {
        "kind": description.spec["kind"],
        "parameters": parameters,
        "file_bytes": file_bytes,
        "export": export,
        "model": description.spec,
        "features": asdict(description.features) if takes_audio else None,
        "frame_seconds": round(description.frame_seconds, 6) if takes_audio else None,
        "classes": description.num_classes,
        "units": units,
        "vocabulary": {
            "lexicon_words": len(lang.units.words) if lang else 0,
            "case": lang.case if lang else None,
            "normalize_text": description.normalize_text,
        },
        "lm": lm and {"order": lm.order, "words": len(lm.words), "ngrams": sum(lm.counts)},
        "decode": {
            "method": config.name,
            **{key: getattr(config, key) for key in config.active_keys(description)},
        },
        "left_out": description.left_out,
        "provenance": asdict(description.provenance),
    }


def fact_rows(facts: Mapping[str, Any]) -> list[tuple[str, str]]:
    """A label and a line of text for each of the main facts."""
    return [(label, _printable(text)) for label, text in _rows(facts)]


def _rows(facts: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    encoder = facts["model"].get("encoder")
    kind = facts["kind"]
    if encoder:
        kind += f", on {_encoder_name(encoder)}"
    yield "Kind", kind
    size = f"{facts['parameters']:,} parameters"
    if facts["file_bytes"] is not None:
        holder = "folder" if facts["export"] else "file"
        size += f", in a {holder} of {facts['file_bytes'] / 1e6:,.2f} MB"
    yield "Size", size
    if export := facts["export"]:
        yield "Export", f"ONNX, with {'8-bit' if export['int8'] else 'float'} weights"
    if features := facts["features"]:
        yield "Features", _settings({key: value for key, value in features.items() if value})
        yield "Outputs", _outputs(facts)
    if units := facts["units"]:
        tokens = units["tokens"]
        yield "Units", f"{len(tokens):,} {units['kind']}: {_first_few(tokens, ' ')}"
        yield "Vocabulary", _vocabulary(facts["vocabulary"], facts["decode"])
    else:
        yield "Units", "the pdfs of imported graphs"
    if lm := facts["lm"]:
        yield "LM", f"{lm['order']}-gram, {counted(lm['words'], 'word')}, {lm['ngrams']:,} n-grams"
    else:
        yield "LM", "none"
    yield "Decoding", _settings(facts["decode"])
    if facts["left_out"]:
        yield "Not held", _settings(facts["left_out"])
    yield from _provenance_rows(facts["provenance"])


def _encoder_name(encoder: Mapping[str, Any]) -> str:
    if members := ensemble_members(encoder):
        return f"an ensemble of {len(members)}, each {_encoder_name(members[0])}"
    return f"{encoder['kind']} {encoder.get('name') or ''}".strip()


def _outputs(facts: Mapping[str, Any]) -> str:
    text = f"{facts['classes']:,} classes"
    if units := facts["units"]:
        tokens = len(units["tokens"])
        text += f" ({explain_classes(facts['classes'], units['topology'], tokens, units['kind'])})"
    return f"{text}, every {facts['frame_seconds'] * 1e3:g} ms"


def _vocabulary(vocabulary: Mapping[str, Any], decode: Mapping[str, Any]) -> str:
    """The words that the model's own search can write."""
    count = vocabulary["lexicon_words"]
    lexicon = f"a lexicon of {counted(count, 'word')}"
    if decode["method"] == "graph" and "spelling_cost" not in decode:
        parts = ["only the LM's words" + (" and the phrases" if "phrases" in decode else "")]
        if count:
            parts.append(f"with {lexicon}")
    else:
        parts = [lexicon if count else "any word that the units spell"]
    if vocabulary["case"]:
        parts.append(f"in {vocabulary['case']} case")
    if vocabulary["normalize_text"]:
        parts.append("normalised")
    return ", ".join(parts)


def _provenance_rows(provenance: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if provenance["version"] is None:
        yield "Trained by", "not recorded"
    elif provenance["seed"] is None:
        yield "Trained by", f"lfmmi {provenance['version']}"
    else:
        yield "Trained by", f"lfmmi {provenance['version']}, with seed {provenance['seed']}"
    if provenance["parent"]:
        yield "Parent", provenance["parent"]
    if provenance["train_utterances"] is not None:
        amount = counted(provenance["train_utterances"], "utterance")
        if provenance["train_hours"]:
            amount += f", {provenance['train_hours']:,.2f} hours"
        if provenance["unlabeled_hours"]:
            amount += f", and {provenance['unlabeled_hours']:,.2f} model-labelled hours"
        if provenance["parent"]:
            amount += ", not counting the parent's training"
        yield "Data", amount
    for name, metrics in provenance["metrics"].items():
        yield "Test", f"{name}: {_settings(metrics)}"


def _settings(settings: Mapping[str, Any]) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, list):
            return f"[{_first_few(value, ', ')}]"
        if isinstance(value, float):
            return f"{value:.4g}"
        return value if isinstance(value, str) else json.dumps(value)

    return " ".join(f"{key}={shown(value)}" for key, value in settings.items())


def _first_few(items: list[Any], separator: str) -> str:
    shown = [str(item) for item in items[:_MAX_LISTED]]
    if len(items) > _MAX_LISTED:
        shown.append("...")
    return separator.join(shown)


def _printable(text: str) -> str:
    """A checkpoint's strings come from elsewhere, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
