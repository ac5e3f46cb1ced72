"""Read a data set as training would, and list every problem with its file and line.

It takes the settings of `lfmmi train`, and writes nothing. The exit status is 1 if something would
stop a run; utterances that a run would only leave out are listed too.

example:
  lfmmi check data=kaldi data.train=data/train lang.lexicon=lexicon.txt
"""

from __future__ import annotations

import logging
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lfmmi.cli.hydra.launch import launch_for_status
from lfmmi.errors import InputError
from lfmmi.support.settings import configured

if TYPE_CHECKING:
    from lfmmi.data.corpus import Corpus, Problems
    from lfmmi.data.inspection import Findings
    from lfmmi.data.model_inputs import ModelInputs

_BINS, _BAR = 10, 40


def main(argv: list[str]) -> int:
    return launch_for_status("check", argv, __doc__, _check_and_print, config_name="train")


def _check_and_print(settings: Mapping[str, Any]) -> int:
    # Its summaries of skipped utterances would only repeat the list.
    summaries = logging.getLogger("lfmmi.data.corpus")
    summaries.disabled = True
    try:
        with tempfile.TemporaryDirectory() as scratch:
            errors, skipped = _check(settings, Path(scratch))
    finally:
        summaries.disabled = False
    print(f"Errors: {errors}. Utterances that would be skipped: {skipped}.")
    return 1 if errors else 0


def _check(settings: Mapping[str, Any], scratch: Path) -> tuple[int, int]:
    from lfmmi.data.corpus import Problems
    from lfmmi.data.inspection import Findings, inspect_split
    from lfmmi.data.model_inputs import ModelInputs
    from lfmmi.data.sources.load import load_corpus
    from lfmmi.models.checkpoint import load_checkpoint
    from lfmmi.runs.config import TrainConfig

    config = TrainConfig.parse(settings)
    if source := config.system.finetune_from:
        parent = load_checkpoint(source)
        options = ModelInputs(parent.features, parent.normalize_text).data_options(settings["data"])
        settings = {**settings, "data": options}
    options, problems = settings["data"], Problems(collect=True)
    loader = config.data.loader
    only_test = options.get("train", True) is None and options.get("test") is not None
    names = ("test",) if only_test else ("train", "val", "test")
    corpus = load_corpus(
        options,
        cache_dir=scratch,
        splits=names,
        feature_kind=config.features.kind,
        problems=problems,
    )
    inputs = _model_inputs(settings, corpus, problems)
    if inputs is not None and inputs.lang is not None:
        corpus = corpus.with_compounds(inputs.lang.units.compounds)
    for error in problems.errors:
        print(f"error: {error}")
    errors, skipped = len(problems.errors), 0
    for name, split in corpus.splits().items():
        if inputs is None or not len(split):
            found = Findings(skipped=list(split.skipped))
        else:
            found = inspect_split(
                split, inputs, loader, train=name == "train", num_classes=corpus.num_classes
            )
        print(f"== {name} ==", *_report(found, inputs), "", sep="\n")
        errors += len(found.errors)
        skipped += len(found.skipped)
    return errors, skipped


def _model_inputs(
    settings: Mapping[str, Any], corpus: Corpus, problems: Problems
) -> ModelInputs | None:
    """What training would build. Without its units, the audio is still worth checking."""
    from lfmmi.audio.features import FeatureConfig
    from lfmmi.data.inputs.feature_defaults import resolve_features
    from lfmmi.data.model_inputs import ModelInputs
    from lfmmi.models.table import build_encoder, model_class
    from lfmmi.training.config import SystemConfig
    from lfmmi.training.finetuning import Source
    from lfmmi.training.preparation import new_lang

    first = next(filter(len, corpus.splits().values()), None)
    if first is None:
        return None
    features = configured(FeatureConfig, "features", settings["features"])
    lang = None
    if first.is_text:
        settings = {**settings, "model": {"kind": "lm"}}
    try:
        config, trained = SystemConfig.parse(settings), replace(corpus, train=first)
        normalized = settings["data"].get("normalize_text", False)
        if config.finetune_from is None:
            lang = new_lang(config, trained, None, normalized)
        else:
            source = Source(config)
            settings, features = {"model": source.spec}, source.system.features
            lang = source.lang(trained, None, normalized)
    except InputError as error:
        problems.error(str(error))
    try:
        features = resolve_features(features, first)
    except InputError as error:
        problems.error(str(error))
        return None
    subsampling = 1
    cls = model_class(settings["model"])
    if cls.takes_audio and cls.needs_frame_per_token:
        encoder, _ = build_encoder(settings["model"].get("encoder") or {}, features.dims or 1)
        subsampling = encoder.subsampling
    return ModelInputs(
        features=features,
        lang=lang,
        supervision=cls.supervision,
        subsampling=subsampling,
        min_frames=cls.needs_frame_per_token,
    )


def _report(found: Findings, inputs: ModelInputs | None) -> Iterator[str]:
    yield from (f"error: {error}" for error in found.errors)
    for label, remarks in (("skipped", found.skipped), ("note", found.notes)):
        for remark in remarks:
            yield ": ".join(filter(None, [label, remark.where, remark.id, remark.reason]))
    if found.unknown_words:
        words = ", ".join(f"{word} ({count})" for word, count in found.unknown_words.most_common())
        yield f"Unknown words ({len(found.unknown_words)}): {words}"
    size = f"Usable utterances: {len(found.lengths)}"
    if inputs is None or not found.lengths:
        yield size
        return
    if inputs.features.kind == "none":
        unit, total = "tokens", f"{sum(found.lengths)} tokens"
    else:
        minutes = sum(found.lengths) * inputs.features.frame_shift / 60
        unit, total = "frames", f"{minutes:.1f} minutes"
    yield f"{size}, {total}. Lengths, in {unit}:"
    yield from _histogram(found.lengths)
    yield f"Batches: {found.batches}, of which {found.padding:.1%} is padding."


def _histogram(lengths: list[int]) -> Iterator[str]:
    low, high = min(lengths), max(lengths)
    width = (high - low) // _BINS + 1
    counts = Counter((length - low) // width for length in lengths)
    for number in range(max(counts) + 1):
        start, count = low + number * width, counts[number]
        bar = "#" * -(-_BAR * count // max(counts.values()))
        yield f"  {start:>6} - {min(start + width - 1, high):<6} {count:>8} {bar}".rstrip()
