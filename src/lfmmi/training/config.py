"""The settings of the data, a new model, and saving it. `conf/train.yaml` explains them."""

from __future__ import annotations

import inspect
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.inputs.augment import AugmentConfig
from lfmmi.errors import InputError
from lfmmi.lang.config import LangConfig
from lfmmi.models.table import ENCODERS, is_pretrained, model_class, with_defaults
from lfmmi.recognizer.searches import merge_settings
from lfmmi.support.settings import check_integer, check_number, configured, suggestion
from lfmmi.training.optim import OptimConfig

logger = logging.getLogger(__name__)

Settings = Mapping[str, Any]

EPOCH_FILES = "epoch-[0-9]*.ckpt"
_PRETRAINED_LR = 0.02  # As in conf/model/encoder/pretrained.yaml.


@dataclass(frozen=True)
class DataConfig:
    """What is read, and how it is batched.

    Attributes:
        options: the `data.*` settings, which their kind of corpus checks.
    """

    options: Settings
    cache_dir: Path
    loader: LoaderConfig
    augment: AugmentConfig
    seed: int

    @classmethod
    def parse(cls, settings: Settings) -> DataConfig:
        check_integer("seed", seed := settings.get("seed", 0), 0)
        return cls(
            options=settings["data"],
            cache_dir=Path(str(settings["cache_dir"])),
            loader=configured(LoaderConfig, "loader", settings.get("loader", {})),
            augment=configured(AugmentConfig, "augment", settings.get("augment", {})),
            seed=seed,
        )


@dataclass(frozen=True)
class SystemConfig:
    """What a checkpoint is to hold.

    With `finetune_from`, the four sections have only the user's choices, and the rest of their
    settings are that checkpoint's.

    Attributes:
        model: the description that the model's and the encoder's classes check.
        lang: a `LangConfig`'s settings, which the corpus's own lexicon may yet complete.
        finetune_lm_weight: the new transcripts' share of the word LM.
        sets_encoder_lr: whether `optim.encoder_lr_scale` is given.
    """

    model: Settings
    lang: Settings = field(default_factory=dict)
    decode: Settings = field(default_factory=dict)
    features: Settings = field(default_factory=dict)
    init_from: str | None = None
    units_from: str | None = None
    finetune_from: str | None = None
    finetune_lm_weight: float = 0.5
    sets_encoder_lr: bool = False

    @classmethod
    def parse(cls, settings: Settings) -> SystemConfig:
        settings = _paths_as_text(settings)
        model, lang, decode = (settings.get(name, {}) for name in ("model", "lang", "decode"))
        check_keys("lang", lang, LangConfig)
        merge_settings({}, decode)
        weight = settings.get("finetune_lm_weight", cls.finetune_lm_weight)
        check_number("finetune_lm_weight", weight, 0, 1)
        if finetune_from := settings.get("finetune_from") or None:
            for key in ("init_from", "units_from"):
                if settings.get(key) is not None:
                    raise InputError(f"finetune_from keeps the weights and the units. Drop {key}.")
        else:
            model = with_defaults({"kind": "chain", **model})
            _check_model_keys(model)
        return cls(
            model=model,
            lang=lang,
            decode=decode,
            features=settings.get("features", {}),
            init_from=settings.get("init_from"),
            units_from=settings.get("units_from") or settings.get("chunks", {}).get("checkpoint"),
            finetune_from=finetune_from,
            finetune_lm_weight=weight,
            sets_encoder_lr="encoder_lr_scale" in settings.get("optim", {}),
        )

    def check_can_label(self, data_options: Settings) -> None:
        if data_options.get("unlabeled") is not None and self.finetune_from is None:
            raise InputError(
                "data.unlabeled needs a trained model to label it. Add finetune_from=CHECKPOINT. "
                "If you have none, first train without data.unlabeled."
            )

    def optim_for(self, optim: OptimConfig, spec: Settings) -> OptimConfig:
        """The full rate would wreck a pretrained encoder that came with `finetune_from`."""
        pretrained = is_pretrained(spec.get("encoder", {}))
        if self.finetune_from and pretrained and not self.sets_encoder_lr:
            logger.info("optim.encoder_lr_scale is %g, for a pretrained encoder.", _PRETRAINED_LR)
            return replace(optim, encoder_lr_scale=_PRETRAINED_LR)
        return optim


@dataclass(frozen=True)
class SaveConfig:
    """The `save.*` settings. `conf/train.yaml` explains them."""

    every_n_steps: int | None = 1000
    keep_epochs: int = 5

    def __post_init__(self) -> None:
        if self.keep_epochs < 0 or (self.every_n_steps is not None and self.every_n_steps < 1):
            raise InputError("save needs keep_epochs >= 0, and every_n_steps >= 1 or null.")


def check_keys(section: str, keys: Iterable[str], target: Callable[..., Any]) -> None:
    """Refuse a key that `target` does not take, long before it is built, or even if it never is."""
    parameters = inspect.signature(target).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for key in keys:
        if key not in parameters:
            advice = suggestion(key, parameters, f"{section}.")
            raise InputError(f"There is no setting {section}.{key}. {advice}")


def _check_model_keys(model: Settings) -> None:
    cls = model_class(model)
    options = model.keys() - {"kind"}
    if cls.takes_audio:
        encoder = model["encoder"]
        check_keys("model.encoder", encoder.keys() - {"kind"}, ENCODERS[encoder["kind"]])
        options -= {"encoder"}
    check_keys("model", options, cls)


def _paths_as_text(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _paths_as_text(item) for key, item in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value
