"""From a run's settings to its data and its untrained system."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch

from lfmmi.audio.features import FeatureConfig
from lfmmi.data.corpus import Corpus
from lfmmi.data.inputs.frozen import FrozenLayers
from lfmmi.data.model_inputs import ModelInputs
from lfmmi.data.speech_data import SpeechData
from lfmmi.errors import InputError
from lfmmi.files.atomic import is_stream
from lfmmi.graphs.graph import Graph
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from lfmmi.lang.topology import explain_classes
from lfmmi.models.checkpoint import System, load_checkpoint, model_weights
from lfmmi.models.encoders.base import Encoder
from lfmmi.models.provenance import Provenance, portable_name
from lfmmi.models.table import defining_options, is_ensemble, is_pretrained, model_class
from lfmmi.recognizer.searches import FILE_SETTINGS, merge_settings
from lfmmi.support.settings import configured
from lfmmi.text.normalize import normalize_text
from lfmmi.training.config import DataConfig, Settings, SystemConfig
from lfmmi.training.differences import differences
from lfmmi.training.finetuning import Source
from lfmmi.training.hardware import has_fast_bf16
from lfmmi.training.state_cache import cached_state, file_digest, text_digest
from lfmmi.training.word_lm import transcripts_lm

logger = logging.getLogger(__name__)

Data = TypeVar("Data", bound=SpeechData)


def read_data(
    cls: type[Data], config: DataConfig, splits: Sequence[str], inputs: ModelInputs
) -> Data:
    """Read those splits: as a `SpeechDataModule` for a Trainer, and otherwise as `SpeechData`."""
    return cls.from_options(
        config.options,
        splits,
        inputs,
        cache_dir=config.cache_dir,
        loader=config.loader,
        augment=config.augment,
        seed=config.seed,
    )


def data_for(system: System, config: DataConfig, splits: Sequence[str]) -> SpeechData:
    """Load those splits, with text and features treated as the system's training data were."""
    return read_data(SpeechData, config, splits, model_inputs(system))


def bind_data(data: SpeechData, system: System) -> None:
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


def _frozen_layers(encoder: Encoder) -> FrozenLayers | None:
    if (digest := encoder.frozen_hash()) is None:
        return None
    on_host = partial(_is_on_host, encoder)
    return FrozenLayers(digest, encoder.frozen_outputs, has_fast_bf16("cpu"), on_host=on_host)


def _is_on_host(module: torch.nn.Module) -> bool:
    return all(parameter.is_cpu for parameter in module.parameters())


def new_system(config: SystemConfig, data: SpeechData) -> System:
    """Build the units, graphs, word LM and initial model of a run.

    The word LM is that of the transcripts. `decode.lm` stays a file: see `System.with_own_lm`.
    """
    source = None if config.finetune_from is None else Source(config)
    if source is None:
        spec, decode = config.model, merge_settings({}, config.decode)
    else:
        data.bind(ModelInputs(source.system.features, source.system.normalize_text))
        spec, decode = source.spec, source.decode()
    corpus, cache_dir, normalized = data.corpus, data.cache_dir, data.inputs.normalize_text
    if corpus.train is None:
        raise InputError("A new model needs training data. Give it as `train`.")
    cls = model_class(spec)
    if cls.takes_audio and corpus.train.is_text:
        raise InputError("This data is plain text, with no audio. Use model=lm.")
    # Before the graphs, which can take minutes.
    decode_settings = with_corpus_files(asdict(decode), corpus)
    encoder_source = None if config.init_from is None else load_checkpoint(config.init_from)
    if encoder_source is not None and source is None:
        _follow_normalization(encoder_source.features, config, data)

    if source is None:
        lang = new_lang(config, corpus, cache_dir, normalized)
    else:
        lang = source.lang(corpus, cache_dir, normalized)
    denominator = corpus.denominator
    if lang is not None and cls.supervision == "numerators":
        state = cached_state(
            cache_dir, "denominator", [lang.fingerprint], lambda: lang.denominator().state_dict()
        )
        denominator = Graph.from_state_dict(state)
    word_lm = None
    if lang is not None and "graph" in cls.searches:
        compounds = lang.units.compounds
        texts = _joined_texts(corpus, lang) if source is None else source.texts(corpus, compounds)
        word_lm = transcripts_lm(texts, corpus.train.weights, decode.lm_order, cache_dir)
        if source is not None and decode.lm is None:
            word_lm = source.mixed_lm(word_lm, lang)

    torch.manual_seed(data.seed)
    system = System(
        spec=dict(spec),
        features=data.features,
        num_classes=lang.num_classes if lang else corpus.num_classes or 0,
        lang=lang,
        denominator=denominator,
        word_lm=word_lm,
        decode=decode_settings,
        normalize_text=normalized,
        provenance=_provenance(config, data),
    )
    if encoder_source is not None:
        _copy_encoder(encoder_source, system, str(config.init_from))
    if source is not None:
        source.copy_weights(system)
    return system


def restored_system(
    checkpoint: Mapping[str, Any], config: SystemConfig, data: SpeechData
) -> System:
    """The system of a run's own checkpoint, to train on.

    Only what does not touch its weights follows today's settings: the backend and the search.
    """
    description = dict(checkpoint["lfmmi"])
    if "backend" in description["model"] and "backend" in config.model:
        description["model"] = description["model"] | {"backend": config.model["backend"]}
    system = System.from_description(description)
    # Lightning would restore them only after a frozen encoder's outputs have been cached.
    system.model.load_state_dict(model_weights(checkpoint))
    system.left_out = {}
    system.provenance = _provenance(config, data)
    bind_data(data, system)
    decode = merge_settings(system.decode if config.finetune_from else {}, config.decode)
    system.decode = with_corpus_files(asdict(decode), data.corpus)
    # A fine-tuned model's LM is mixed with its source's, which need not exist any more.
    if system.lang and system.word_lm is not None and config.finetune_from is None:
        assert data.corpus.train is not None
        texts, weights = _joined_texts(data.corpus, system.lang), data.corpus.train.weights
        system.word_lm = transcripts_lm(texts, weights, decode.lm_order, data.cache_dir)
    return system


def _joined_texts(corpus: Corpus, lang: Lang) -> Sequence[str]:
    """The training transcripts, with the lexicon's compounds as single words."""
    assert corpus.train is not None
    compounds = lang.units.compounds
    return list(map(compounds.join, corpus.train.texts)) if compounds.words else corpus.train.texts


def _provenance(config: SystemConfig, data: SpeechData) -> Provenance:
    parent = config.finetune_from or config.init_from
    encoder = config.model.get("encoder") or {}
    if parent is None and is_pretrained(encoder) and encoder.get("name"):
        parent = f"hf:{encoder['name']}"
    return Provenance(seed=data.seed, parent=None if parent is None else portable_name(parent))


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
    if wants_phones and not has_own:
        if corpus.lexicon:
            options["lexicon"] = str(corpus.lexicon)
        elif absence := corpus.missing_files.get("lexicon"):
            logger.warning("%s Put it there, or give another as lang.lexicon.", absence)
    lang_config = configured(LangConfig, "lang", options)
    texts = corpus.train.texts
    normalize = normalize_text if normalized else None
    build = partial(Lang.build, texts, lang_config, mmi=mmi, normalize=normalize)
    files = [path for path in (lang_config.lexicon, lang_config.sentencepiece_model) if path]
    if cache_dir is None or any(map(is_stream, files)):  # A pipe cannot be read twice, to hash it.
        lang = build()
    else:
        sources = [text_digest(texts), lang_config, mmi, normalized, *map(file_digest, files)]
        state = cached_state(cache_dir, "lang", sources, lambda: build().state_dict())
        lang = Lang.from_state_dict(state)
    if cls.searches and "graph" not in cls.searches and not lang.spells_words:
        raise InputError(
            f"A {config.model['kind']} model needs units that spell words. "
            "Set lang.units=characters."
        )
    return lang


def with_corpus_files(decode: Settings, corpus: Corpus) -> dict[str, Any]:
    """Resolve `decode.lm=corpus`, and make paths absolute so that they outlive a `cd`."""
    decode = dict(decode)
    if decode.get("lm") == "corpus":
        if corpus.word_lm is None:
            remedy = "Give an ARPA file."
            if absence := corpus.missing_files.get("word_lm"):
                remedy = f"{absence} Put it there, or give another ARPA file."
            raise InputError(f"decode.lm=corpus, but this corpus has no LM. {remedy}")
        decode["lm"] = corpus.word_lm
    files = {
        key: str(Path(str(decode[key])).absolute())
        for key in FILE_SETTINGS
        if isinstance(decode.get(key), str | Path) and not str(decode[key]).startswith("hf:")
    }
    return decode | files


def log_size(system: System, data: SpeechData) -> None:
    model = system.model
    parameters = sum(parameter.numel() for parameter in model.parameters())
    outputs, lang = f"{system.num_classes:,} outputs", system.lang
    if lang is not None and model.takes_audio:
        reason = explain_classes(system.num_classes, lang.topology, len(lang.tokens) - 1, lang.kind)
        outputs += f" ({reason})"
    elif lang is not None:
        outputs += f" for its {lang.kind}"
    logger.info(
        "Model: %s, with %.2fM parameters and %s.", system.spec["kind"], parameters / 1e6, outputs
    )
    batch, frames = data.largest_batch().features.shape[:2]
    if line := model.describe_memory(batch, -(-frames // system.subsampling)):
        logger.debug("%s", line)


def _follow_normalization(features: FeatureConfig, config: SystemConfig, data: SpeechData) -> None:
    """A copied encoder keeps the utterance's mean, if it had that and the run leaves it open."""
    is_open = config.features.get("normalize", "auto") == "auto"
    if is_open and (features.normalize, data.features.normalize) == ("mean", "running_mean"):
        data.bind(replace(data.inputs, features=replace(data.features, normalize="mean")))


def _copy_encoder(source: System, system: System, path: str) -> None:
    if not (source.model.takes_audio and system.model.takes_audio):
        raise InputError("init_from copies an encoder, which a language model does not have.")
    if is_ensemble(source.spec["encoder"]) and not is_ensemble(system.spec["encoder"]):
        raise InputError(
            f"init_from={path} is an ensemble. Give one of its run's member-*/final.ckpt, or use "
            "finetune_from."
        )
    if changed := differences(_encoder_settings(source), _encoder_settings(system)):
        raise InputError(
            f"init_from={path}: its encoder is not this run's ({'; '.join(changed)}). "
            "Give this run the same settings."
        )
    system.model.encoder.load_state_dict(source.model.encoder.state_dict())


def _encoder_settings(system: System) -> dict[str, Any]:
    encoder = defining_options(system.spec["encoder"])
    return {"features": asdict(system.features), "model.encoder": encoder}
