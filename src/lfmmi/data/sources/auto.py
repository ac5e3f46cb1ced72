"""`data=auto`: each set is a CutSet, a manifest, a Shar folder or a Kaldi data directory."""

import os
from dataclasses import replace
from typing import Any

from lfmmi.data.corpus import Corpus, Request
from lfmmi.data.sources.kaldi.load import load_kaldi
from lfmmi.data.sources.kaldi.options import KaldiOptions
from lfmmi.data.sources.lhotse.manifests import has_audio, read_manifests, without_features
from lfmmi.errors import InputError
from lfmmi.support.settings import configured


def load_auto(options: dict[str, Any], request: Request) -> Corpus:
    """It takes the options of `data=kaldi`, which include those of `data=lhotse`."""
    given = configured(KaldiOptions, "data", options)
    places = given.requested(request)
    directories = {name: place for name, place in places.items() if _is_kaldi(place)}
    if given.imports_graphs and len(directories) < len(places):
        raise InputError("Kaldi's own graphs go with its data directories. Give one for each set.")
    splits = {
        name: read_manifests(name, place, request, allow_pipes=given.allow_pipes)
        for name, place in places.items()
        if name not in directories
    }
    # One model reads every set, so one set without audio makes it a model of stored features.
    stored = any(split.features is not None for split in splits.values())
    if request.source == "auto" and stored and not all(map(has_audio, splits.values())):
        request = replace(request, source="features")
    corpus = Corpus()
    if directories:
        sets = {name: directories.pop(name, None) for name in ("train", "val")}
        wanted = tuple(name for name in request.splits if sets.get(name, True) is not None)
        corpus = load_kaldi(options | sets | {"test": directories}, replace(request, splits=wanted))
    if request.source == "auto" and all(s.features is None for s in corpus.splits().values()):
        splits = without_features(splits)
    splits |= corpus.splits()
    return corpus.with_splits({name: splits[name] for name in places if name in splits})


def _is_kaldi(place: Any) -> bool:
    return isinstance(place, str | int | os.PathLike) and any(
        os.path.lexists(os.path.join(os.path.expanduser(str(place)), name))
        for name in ("wav.scp", "feats.scp")
    )
