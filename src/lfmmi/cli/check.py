"""Read a corpus as training would, and list every problem with its file and line.

It takes the settings of `lfmmi train`, and writes nothing. The exit status is 1
if something would stop a run. Utterances that a run would only leave out are
listed too.

examples:
  lfmmi check data=folder data.train=DIR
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
from lfmmi.cli.imports import without_collecting_garbage
from lfmmi.errors import InputError

if TYPE_CHECKING:
    from lfmmi.data.corpus import Corpus, Problems
    from lfmmi.data.inspection import Findings
    from lfmmi.data.model_inputs import ModelInputs
    from lfmmi.training.config import SystemConfig
    from lfmmi.training.finetuning import Source

_HISTOGRAM_BINS = 10
_BAR_WIDTH = 40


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
    with without_collecting_garbage():
        from lfmmi.data.corpus import Problems
        from lfmmi.data.inspection import Findings, inspect_split
        from lfmmi.data.model_inputs import ModelInputs
        from lfmmi.data.references import in_words_of
        from lfmmi.data.sources.load import load_corpus
        from lfmmi.runs.config import TrainConfig
        from lfmmi.training.finetuning import Source

    config = TrainConfig.parse(settings)
    loader, problems = config.data.loader, Problems(collect=True)
    source = None if config.system.finetune_from is None else Source(config.system)
    if source is None:
        requested = ModelInputs(config.features)
    else:
        requested = ModelInputs(source.system.features, source.system.normalize_text)
    options = requested.data_options(config.data.options)
    requested = replace(requested, normalize_text=options.get("normalize_text", False))
    only_test = options.get("train", True) is None and options.get("test") is not None
    corpus = load_corpus(
        options,
        cache_dir=scratch,
        splits=("test",) if only_test else ("train", "val", "test"),
        feature_kind=requested.features.kind,
        problems=problems,
    )
    inputs = _model_inputs(requested, config.system, source, corpus, problems)
    if inputs is not None and inputs.lang is not None:
        corpus = in_words_of(inputs.lang, corpus)
    for error in problems.errors:
        print(f"error: {error}")
    errors, skipped = len(problems.errors), 0
    for name, split in corpus.splits().items():
        if inputs is None or not len(split):
            found = Findings(skipped=list(split.skipped))
        else:
            found = inspect_split(
                split,
                inputs,
                loader,
                train=name == "train",
                num_classes=corpus.num_classes,
                speeds=config.data.augment.speeds,
            )
        print(f"== {name} ==", *_report(found, inputs, name == "train"), "", sep="\n")
        errors += len(found.errors)
        skipped += len(found.skipped)
    return errors, skipped


def _model_inputs(
    requested: ModelInputs,
    config: SystemConfig,
    source: Source | None,
    corpus: Corpus,
    problems: Problems,
) -> ModelInputs | None:
    """Add what depends on the corpus and the model. Without units, the audio is still checked."""
    from lfmmi.data.inputs.feature_defaults import resolve_features
    from lfmmi.models.table import build_encoder, model_class
    from lfmmi.training.preparation import new_lang

    first = next(filter(len, corpus.splits().values()), None)
    if first is None:
        return None
    if first.is_text and model_class(config.model if source is None else source.spec).takes_audio:
        config, source = replace(config, model={"kind": "lm"}), None
    # With no training set, the units are made from a test set.
    corpus, lang = replace(corpus, train=first), None
    try:
        if source is None:
            lang = new_lang(config, corpus, None, requested.normalize_text)
        else:
            lang = source.lang(corpus, None, requested.normalize_text)
    except InputError as error:
        problems.error(str(error))
    try:
        features = resolve_features(requested.features, first)
    except InputError as error:
        problems.error(str(error))
        return None
    spec = config.model if source is None else source.spec
    model, subsampling = model_class(spec), 1
    if model.takes_audio:
        encoder, _ = build_encoder(spec.get("encoder") or {}, features.dims or 1)
        subsampling = encoder.subsampling
    return replace(
        requested,
        features=features,
        lang=lang,
        supervision=model.supervision,
        subsampling=subsampling,
        min_frames=model.needs_frame_per_token,
    )


def _report(found: Findings, inputs: ModelInputs | None, train: bool) -> Iterator[str]:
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
    batches = f"about {found.batches} in each epoch" if train else found.batches
    yield f"Batches: {batches}, of which {found.padding:.1%} is padding."


def _histogram(lengths: list[int]) -> Iterator[str]:
    low, high = min(lengths), max(lengths)
    width = (high - low) // _HISTOGRAM_BINS + 1
    counts = Counter((length - low) // width for length in lengths)
    for number in range(max(counts) + 1):
        start, count = low + number * width, counts[number]
        bar = "#" * -(-_BAR_WIDTH * count // max(counts.values()))
        yield f"  {start:>6} - {min(start + width - 1, high):<6} {count:>8} {bar}".rstrip()
