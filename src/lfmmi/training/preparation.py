"""From a run's settings to its data and its untrained system."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from lfmmi.audio.features import FeatureConfig
from lfmmi.data.corpus import Corpus
from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.data.inputs.frozen import FrozenLayers
from lfmmi.data.model_inputs import ModelInputs
from lfmmi.errors import InputError
from lfmmi.graphs.graph import Graph
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from lfmmi.lang.word_style import WordStyle
from lfmmi.lm.estimate import estimate_lm
from lfmmi.lm.load import read_word_lm
from lfmmi.lm.ngram import ArpaLm
from lfmmi.models.checkpoint import System, load_checkpoint
from lfmmi.models.encoders.base import Encoder
from lfmmi.models.table import model_class
from lfmmi.recognizer.searches import FILE_SETTINGS, DecodeConfig
from lfmmi.support.settings import configured
from lfmmi.text.normalize import normalize_text
from lfmmi.training.config import DataConfig, Settings, SystemConfig
from lfmmi.training.differences import differences
from lfmmi.training.finetuning import Source
from lfmmi.training.hardware import has_fast_bf16
from lfmmi.training.state_cache import cached_state, file_digest, text_digest

logger = logging.getLogger(__name__)

# An encoder's options that leave the meaning of its weights as it is.
_TRAINING_OPTIONS = ("dropout", "frozen", "gradient_checkpointing", "input_dropout", "time_mask")


def load_data(
    config: DataConfig, features: FeatureConfig, splits: Sequence[str] = ("train", "val", "test")
) -> SpeechDataModule:
    return _data_module(config, splits, ModelInputs(features))


def _data_module(
    config: DataConfig, splits: Sequence[str], inputs: ModelInputs
) -> SpeechDataModule:
    return SpeechDataModule.from_options(
        config.options,
        splits,
        inputs,
        cache_dir=config.cache_dir,
        loader=config.loader,
        augment=config.augment,
        seed=config.seed,
    )


def data_for(system: System, config: DataConfig, splits: Sequence[str]) -> SpeechDataModule:
    """Load those splits, with text and features treated as the system's training data were."""
    return _data_module(config, splits, model_inputs(system))


def bind_data(data: SpeechDataModule, system: System) -> None:
    """Have the data make the batches that the system's model takes."""
    data.bind(model_inputs(system))


def model_inputs(system: System) -> ModelInputs:
    model = system.model
    return ModelInputs(
        features=system.features,
        normalize_text=system.normalize_text,
        lang=system.lang,
        supervision=model.supervision,
        subsampling=system.subsampling,
        min_frames=model.needs_frame_per_token,
        frozen=_frozen_layers(model.encoder) if model.takes_audio else None,
    )


def _frozen_layers(encoder: torch.nn.Module) -> FrozenLayers | None:
    if not isinstance(encoder, Encoder) or (digest := encoder.frozen_hash()) is None:
        return None
    on_host = partial(_is_on_host, encoder)
    return FrozenLayers(digest, encoder.frozen_outputs, has_fast_bf16("cpu"), on_host=on_host)


def _is_on_host(module: torch.nn.Module) -> bool:
    return all(parameter.is_cpu for parameter in module.parameters())


def new_system(config: SystemConfig, data: SpeechDataModule) -> System:
    """Build the units, graphs, word LM and initial model of a run."""
    spec, decode, parent = config.model, config.decode, None
    if config.finetune is not None:
        parent = Source(config.finetune)
        data.bind(ModelInputs(parent.system.features, parent.system.normalize_text))
        spec, decode = parent.spec, parent.decode()
    corpus = data.corpus
    if corpus.train is None:
        raise InputError("A new model needs training data. Give it as `train`.")
    cls = model_class(spec)
    if cls.takes_audio and corpus.train.is_text:
        raise InputError("This data is plain text, with no audio. Use model=lm.")
    cache_dir, init_from = data.cache_dir, config.init_from
    # Before the graphs, which can take minutes.
    source = None if init_from is None else load_checkpoint(init_from)
    normalized = data.inputs.normalize_text
    texts: Sequence[str]
    if parent:
        lang = parent.lang(corpus, cache_dir, normalized)
        texts = parent.texts(corpus, lang.units.compounds if lang else None)
    else:
        lang, texts = new_lang(config, corpus, cache_dir, normalized), corpus.train.texts
        if lang is not None and lang.units.compounds.words:
            texts = list(map(lang.units.compounds.join, texts))
    denominator = corpus.denominator
    if lang is not None and cls.supervision == "numerators":
        state = cached_state(
            cache_dir, "denominator", [lang.fingerprint], lambda: lang.denominator().state_dict()
        )
        denominator = Graph.from_state_dict(state)
    decode = DecodeConfig(**with_corpus_files(asdict(decode), corpus))
    word_lm = None
    if decode.lm is not None or (lang is not None and "graph" in cls.searches):
        word_lm = _word_lm(decode, texts, lang, cache_dir)
    if parent and word_lm and decode.lm is None:
        word_lm = parent.mixed_lm(word_lm, lang)
    if decode.lm is not None and decode.graph is None and decode.method in ("auto", "graph"):
        # From here on the LM is the checkpoint's own, not a file.
        decode = replace(decode, lm=None, method="graph")
    torch.manual_seed(data.seed)
    system = System(
        spec=dict(spec),
        features=data.features,
        num_classes=lang.num_classes if lang else corpus.num_classes or 0,
        lang=lang,
        denominator=denominator,
        word_lm=word_lm,
        decode=asdict(decode),
        normalize_text=normalized,
    )
    system.cache_dir = cache_dir
    if source is not None and init_from is not None:
        _copy_encoder(source, system, init_from)
    if parent:
        parent.copy_weights(system)
    return system


def new_lang(
    config: SystemConfig, corpus: Corpus, cache_dir: Path | None = None, normalized: bool = False
) -> Lang | None:
    """The run's units, or None if the corpus brings its own graphs."""
    assert corpus.train is not None
    cls = model_class(config.model)
    mmi = cls.supervision == "numerators"
    if corpus.denominator is not None:
        if not mmi:
            raise InputError("data.denominator is for LF-MMI. Use model=chain, or drop it.")
        return None
    if (source := config.units_from) is not None:
        lang = load_checkpoint(source).lang
        if lang is None or lang.mmi != mmi:
            raise InputError(
                f"{source}: chain models share units only with chain models that made "
                "their own graphs, and CTC, transducer and language models only with one another."
            )
        return lang
    options = dict(config.lang)
    # Only LF-MMI takes the corpus's lexicon unasked: the others can then spell any word.
    units = options.get("units", "auto")
    wants_phones = units == "phones" or (mmi and units == "auto")
    has_own = options.get("lexicon") or options.get("sentencepiece_model")
    if wants_phones and corpus.lexicon and not has_own:
        options["lexicon"] = str(corpus.lexicon)
    lang_config = configured(LangConfig, "lang", options)
    texts = corpus.train.texts
    normalize = normalize_text if normalized else None
    build = partial(Lang.build, texts, lang_config, mmi=mmi, normalize=normalize)
    if cache_dir is None:
        lang = build()
    else:
        files = map(file_digest, (lang_config.lexicon, lang_config.sentencepiece_model))
        sources = [text_digest(texts), repr((lang_config, mmi)), *files]
        if matches_anew(texts, normalized):
            sources.append(f"words 2 {normalized}")
        state = cached_state(cache_dir, "lang", sources, lambda: build().state_dict())
        lang = Lang.from_state_dict(state)
    if cls.searches and "graph" not in cls.searches and not lang.spells_words:
        raise InputError(
            f"A {config.model['kind']} model needs units that spell words. "
            "Set lang.units=characters."
        )
    return lang


def matches_anew(texts: Sequence[str], normalized: bool) -> bool:
    """Whether the first release may have made other units of this text.

    It spelt tags out, and matched neither other spellings nor a lexicon's normalised words.
    """
    return normalized or any(not text.isascii() or re.search(r"[<\[{!]", text) for text in texts)


def with_corpus_files(decode: Settings, corpus: Corpus) -> dict[str, Any]:
    """Resolve `decode.lm=corpus`, and make paths absolute so that they outlive a `cd`."""
    decode = dict(decode)
    if decode.get("lm") == "corpus":
        if corpus.word_lm is None:
            raise InputError("decode.lm=corpus, but this corpus has no LM. Give an ARPA file.")
        decode["lm"] = corpus.word_lm
    files = {
        key: str(Path(str(decode[key])).absolute())
        for key in FILE_SETTINGS
        if decode.get(key) and not str(decode[key]).startswith("hf:")
    }
    return decode | files


def log_size(system: System, data: SpeechDataModule) -> None:
    model = system.model
    parameters = sum(parameter.numel() for parameter in model.parameters())
    logger.info(
        "Model: %s, %.2fM parameters, %d classes.",
        system.spec["kind"],
        parameters / 1e6,
        system.num_classes,
    )
    batch, frames = data.largest_batch().features.shape[:2]
    if line := model.describe_memory(batch, -(-frames // system.subsampling)):
        logger.info("%s", line)


def _word_lm(
    decode: DecodeConfig, texts: Sequence[str], lang: Lang | None, cache_dir: Path
) -> ArpaLm:
    if decode.lm is not None:
        style = None if lang is None else WordStyle.of_lang(lang)
        return read_word_lm(decode.lm, order=decode.lm_order, style=style)
    sources = [text_digest(texts), str(decode.lm_order)]
    make = partial(estimate_lm, texts, decode.lm_order)
    state = cached_state(cache_dir, "word-lm", sources, lambda: make().state_dict())
    return ArpaLm.from_state_dict(state)


def _copy_encoder(source: System, system: System, path: str) -> None:
    if not (source.model.takes_audio and system.model.takes_audio):
        raise InputError("init_from copies an encoder, which a language model does not have.")
    if "members" in source.spec["encoder"].keys() - system.spec["encoder"].keys():
        raise InputError(
            f"init_from={path} is an ensemble. Give one of its run's member-*/final.ckpt, or use "
            "finetune_from."
        )
    theirs, ours = (
        {
            "features": asdict(each.features),
            "model.encoder": each.spec["encoder"] | dict.fromkeys(_TRAINING_OPTIONS),
        }
        for each in (source, system)
    )
    if changed := differences(theirs, ours):
        raise InputError(
            f"init_from={path}: its encoder is not this run's ({'; '.join(changed)}). "
            "Give this run the same settings."
        )
    system.model.encoder.load_state_dict(source.model.encoder.state_dict())
