"""Reading speech models of `transformers`, from the Hub or a folder, without running their code."""

import inspect
import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lfmmi.audio.waveform import SAMPLE_RATE
from lfmmi.errors import InputError
from lfmmi.support.hugging_face import import_transformers, loading
from lfmmi.support.settings import suggestion

logger = logging.getLogger(__name__)

# By `model_type`, how the names of its classes in `transformers` begin. XLS-R is a wav2vec2.
_PREFIXES = {"wav2vec2": "Wav2Vec2", "hubert": "Hubert", "wavlm": "WavLM", "whisper": "Whisper"}
_NO_CTC = (
    "is not a CTC model. Give one such as hf:facebook/wav2vec2-base-960h, or train on its encoder "
    "with model/encoder=pretrained."
)


def read_config(name: str) -> dict[str, Any]:
    """What `build_backbone` needs to know of a model on the Hub or in a folder, as plain values."""
    transformers = import_transformers()
    with _loading(name):
        stored, _ = transformers.PreTrainedConfig.get_config_dict(name)
        if not stored:
            raise OSError("it has no config.json")
    config = {"model_type": stored.get("model_type"), **_architecture(stored)}
    if config["model_type"] == "whisper":
        return config
    with _loading(name):
        extractor, _ = transformers.Wav2Vec2FeatureExtractor.get_feature_extractor_dict(name)
    if extractor.get("sampling_rate", SAMPLE_RATE) != SAMPLE_RATE:
        raise InputError(f"{name} does not take audio at 16 kHz. Choose a model that does.")
    return config | {"do_normalize": extractor.get("do_normalize", True)}


def build_encoder_module(config: Mapping[str, Any], weights: str | None) -> Any:
    """With the weights of that name or folder; or with random ones, and no use of the network."""
    transformers, kind = import_transformers(), config["model_type"]
    options = _architecture(config)
    cls = getattr(transformers, f"{_PREFIXES[kind]}Model")
    settings = cls.config_class(**options)
    if weights is not None:
        model = _pretrained(cls, weights, settings)
        return model.encoder if kind == "whisper" else model
    if kind == "whisper":
        return transformers.models.whisper.modeling_whisper.WhisperEncoder(settings)
    return cls(settings)


def load_ctc_model(name: str, config: Mapping[str, Any], language: str | None) -> tuple[Any, Any]:
    """The model of `transformers` with its CTC layer, and its tokenizer.

    Args:
        language: of a model with a vocabulary and an adapter for each, such as MMS. By default it
            is the one that the tokenizer names.
    """
    transformers = import_transformers()
    cls = getattr(transformers, f"{_PREFIXES[config['model_type']]}ForCTC", None)
    if cls is None:
        raise InputError(f"{name} {_NO_CTC}")
    model = _pretrained(cls, name, cls.config_class(**_architecture(config)))
    language = _load_language(model, name, language)
    with _loading(name, "vocab.json"):
        return model, transformers.Wav2Vec2CTCTokenizer.from_pretrained(name, target_lang=language)


def _load_language(model: Any, name: str, wanted: str | None) -> str | None:
    """Give a multilingual model the weights of one language, and return that language."""
    vocabulary = _read_json(name, "vocab.json")
    languages = [key for key, value in vocabulary.items() if isinstance(value, dict)]
    if not languages:
        if wanted is not None:
            raise InputError(f"{name} has one vocabulary, and no languages. Drop :{wanted}.")
        return None
    default = _read_json(name, "tokenizer_config.json").get("target_lang")
    if default is None and len(languages) == 1:
        default = languages[0]
    language = wanted or default
    if language not in languages:
        advice = suggestion(language or "", languages)[:200]
        raise InputError(f"{name} needs one of its languages, as in hf:NAME:LANGUAGE. {advice}")
    adapters = f"adapter.{language}.safetensors", f"adapter.{language}.bin"
    if any(_find_file(name, adapter) for adapter in adapters):
        with _loading(name, adapters[0]):
            model.load_adapter(language)
    elif language != default:
        raise InputError(f"{name} has no {adapters[0]}. Choose a language that has an adapter.")
    if len(languages) > 1 and wanted is None:
        logger.warning(
            "%s is set to the language %s. For another, give hf:NAME:LANGUAGE.", name, language
        )
    return str(language)


def _find_file(name: str, file: str) -> str | None:
    """The path of one of the model's files, if it has it."""
    try:
        return str(import_transformers().utils.cached_file(name, file))
    except OSError:
        return None


def _read_json(name: str, file: str) -> dict[str, Any]:
    path = _find_file(name, file)
    with _loading(name, file):
        return {} if path is None else dict(json.loads(Path(path).read_bytes()))


def _architecture(config: Mapping[str, Any]) -> dict[str, Any]:
    """Only the architecture's own settings. Some of the general ones can name code to fetch."""
    transformers, kind = import_transformers(), config.get("model_type")
    if kind not in _PREFIXES:
        raise InputError(
            f"The pretrained model is of type {kind!r}. Choose one of: {', '.join(_PREFIXES)}."
        )
    own = inspect.signature(getattr(transformers, f"{_PREFIXES[kind]}Config").__init__).parameters
    general = inspect.signature(transformers.PreTrainedConfig.__init__).parameters
    return {key: value for key, value in config.items() if key in own and key not in general}


def _pretrained(cls: Any, name: str, settings: Any) -> Any:
    with _loading(name):
        model, report = cls.from_pretrained(
            name,
            config=settings,
            dtype=torch.float32,
            output_loading_info=True,
            use_kernels=False,  # On a GPU, they would be fetched from the Hub and run.
        )
    for key in sorted(report["missing_keys"]):
        if key.endswith("masked_spec_embed"):  # Fine-tuned models are often saved without it.
            nn.init.zeros_(model.get_parameter(key))
        elif key.startswith("lm_head."):
            raise InputError(f"{name} {_NO_CTC}")
        elif not key.startswith("decoder."):
            raise InputError(f"{name} has no weights for {key}. Give a whole model.")
    return model


@contextmanager
def _loading(name: str, file: str = "preprocessor_config.json") -> Iterator[None]:
    """Name the model in any error, and hide the report of unused weights, which are expected."""
    log = import_transformers().logging
    verbosity = log.get_verbosity()
    log.set_verbosity_error()
    remedy = (
        "Give a model's name on the Hugging Face Hub, or a folder with its weights, config.json "
        f"and {file}."
    )
    try:
        with loading(name, remedy):
            yield
    finally:
        log.set_verbosity(verbosity)
