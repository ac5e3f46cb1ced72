"""A run's settings, checked once and typed from there on. `conf/train.yaml` explains them."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from dataclasses import MISSING, asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from lfmmi.audio.features import FeatureConfig
from lfmmi.data.batching.chunks import ChunkConfig
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.inputs.augment import AugmentConfig
from lfmmi.data.prepared import check_chunks
from lfmmi.errors import InputError
from lfmmi.lang.config import LangConfig
from lfmmi.models.table import is_pretrained, with_defaults
from lfmmi.recognizer.searches import DecodeConfig
from lfmmi.support.settings import check_flag, check_integer, check_number, configured
from lfmmi.training.callbacks.checkpoints import SaveConfig
from lfmmi.training.optim import OptimConfig, SchedulerConfig

logger = logging.getLogger(__name__)

Settings = Mapping[str, Any]

_REQUIRED = {"run_dir", "cache_dir", "data", "model", "trainer"}
# Left out, each of these has its defaults.
_SECTIONS = ("features", "loader", "lang", "decode", "chunks", "optim", "save")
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
            loader=configured(LoaderConfig, "loader", settings["loader"]),
            augment=configured(AugmentConfig, "augment", settings.get("augment", {})),
            seed=seed,
        )


@dataclass(frozen=True)
class FinetuneConfig:
    """The model that a run goes on from.

    Attributes:
        lm_weight: the new transcripts' share of the word LM.
        chosen: by section, the settings that the user has chosen. The rest of `model`,
            `features`, `lang` and `decode` are the checkpoint's.
    """

    checkpoint: str
    lm_weight: float
    chosen: Mapping[str, Settings]

    @classmethod
    def parse(cls, settings: Settings) -> FinetuneConfig:
        """A setting is chosen if it is not at its default, or `settings["typed"]` has its key."""
        for key in ("init_from", "units_from"):
            if settings.get(key) is not None:
                raise InputError(f"finetune_from keeps the weights and the units. Drop {key}.")
        check_number("finetune_lm_weight", weight := settings.get("finetune_lm_weight", 0.5), 0, 1)
        typed = {*settings.get("typed", ())}
        typed |= {f"{group.replace('/', '.')}.kind" for group in typed}

        def chosen(values: Settings, defaults: Settings, section: str) -> dict[str, Any]:
            return {
                key: chosen(value, defaults[key], "model.encoder") if key == "encoder" else value
                for key, value in _paths_as_text(values).items()
                if key == "encoder"
                or f"{section}.{key}" in typed
                or value != defaults.get(key, MISSING)
            }

        model = settings["model"]
        encoder = {"kind": (model.get("encoder") or {}).get("kind", "tdnnf")}
        defaults = with_defaults({"kind": model.get("kind", "chain"), "encoder": encoder})
        sections = {
            "model": defaults | {"kind": "chain"},
            "features": asdict(FeatureConfig()),
            "lang": asdict(LangConfig()),
            "decode": asdict(DecodeConfig()),
            "optim": OptimConfig().own_settings(),
        }
        defaults.get("encoder", {})["kind"] = "tdnnf"
        changes = {key: chosen(settings.get(key, {}), each, key) for key, each in sections.items()}
        return cls(os.fspath(settings["finetune_from"]), weight, changes)


@dataclass(frozen=True)
class SystemConfig:
    """What a checkpoint is to hold.

    Attributes:
        model: the description that the model's and the encoder's classes check.
        lang: a `LangConfig`'s settings, which the corpus's own lexicon may yet complete.
    """

    model: Settings
    lang: Settings = field(default_factory=dict)
    decode: DecodeConfig = field(default_factory=DecodeConfig)
    init_from: str | None = None
    units_from: str | None = None
    finetune: FinetuneConfig | None = None

    @classmethod
    def parse(cls, settings: Settings) -> SystemConfig:
        init_from = settings.get("init_from")
        units_from = settings.get("units_from") or settings.get("chunks", {}).get("checkpoint")
        return cls(
            model=with_defaults({"kind": "chain", **settings["model"]}),
            lang=_paths_as_text(settings["lang"]),
            decode=configured(DecodeConfig, "decode", _paths_as_text(settings["decode"])),
            init_from=None if init_from is None else str(init_from),
            units_from=None if units_from is None else str(units_from),
            finetune=FinetuneConfig.parse(settings) if settings.get("finetune_from") else None,
        )

    def optim_for(self, optim: OptimConfig, spec: Settings) -> OptimConfig:
        """The full rate would wreck a pretrained encoder that came with `finetune_from`."""
        pretrained = is_pretrained(spec.get("encoder", {}))
        if self.finetune and pretrained and "encoder_lr_scale" not in self.finetune.chosen["optim"]:
            logger.info("optim.encoder_lr_scale is %g, for a pretrained encoder.", _PRETRAINED_LR)
            return replace(optim, encoder_lr_scale=_PRETRAINED_LR)
        return optim

    def resumed(self, last: Path) -> SystemConfig:
        """For a run that carries on from `last`, and so needs its starting point no more."""
        finetune = self.finetune and replace(self.finetune, checkpoint=str(last), lm_weight=0)
        return replace(self, init_from=None, finetune=finetune)


@dataclass(frozen=True)
class TrainConfig:
    """All that `lfmmi train` is given.

    Attributes:
        chunks: None to train on whole utterances.
        aligner: the checkpoint that aligns the chunks, if the corpus has no alignments.
        ensemble: how many networks are trained, to be joined into one model.
        trainer: the arguments of Lightning's Trainer, callbacks and loggers included.
        plain: the settings as the user gave them, with no objects in them, to store and compare.
    """

    run_dir: Path
    data: DataConfig
    features: FeatureConfig
    system: SystemConfig
    chunks: ChunkConfig | None
    aligner: str | None
    optim: OptimConfig
    scheduler: SchedulerConfig
    save: SaveConfig
    trainer: Settings
    compile: bool
    ensemble: int
    memory_budget: int | None
    optimized_metric: str
    plain: Settings

    @classmethod
    def parse(cls, settings: Settings, plain: Settings) -> TrainConfig:
        """`settings` is `plain` with each `_target_` instantiated."""
        if missing := _REQUIRED - settings.keys():
            raise InputError(
                f"The settings lack {', '.join(sorted(missing))}. In a config of your own, put "
                "`train` first in its defaults list."
            )
        settings = {**{name: {} for name in _SECTIONS}, "compile": False, **settings}
        check_flag("compile", settings["compile"])
        if (budget := settings.get("memory_budget")) is not None:
            check_number("memory_budget", budget, 1, 1e15)
        if (ensemble := settings.get("ensemble")) is not None:
            check_integer("ensemble", ensemble, 1, 64)
        chunks = dict(settings["chunks"])
        aligner, chunked = chunks.pop("checkpoint", None), chunks.get("frames") is not None
        if aligner is not None and not chunked:
            raise InputError("chunks.checkpoint needs a size too, such as chunks.frames=150.")
        data = DataConfig.parse(settings)
        if chunked:
            check_chunks(data.loader, data.augment)
        return cls(
            run_dir=Path(str(settings["run_dir"])),
            data=data,
            features=configured(FeatureConfig, "features", settings["features"]),
            system=SystemConfig.parse(settings),
            chunks=configured(ChunkConfig, "chunks", chunks) if chunked else None,
            aligner=None if aligner is None else str(aligner),
            optim=OptimConfig.parse(settings["optim"]),
            scheduler=SchedulerConfig.parse(settings.get("scheduler") or {}),
            save=configured(SaveConfig, "save", settings["save"]),
            trainer=settings["trainer"],
            compile=settings["compile"],
            ensemble=ensemble or 1,
            memory_budget=budget and int(budget),
            optimized_metric=str(settings.get("optimized_metric", "val/wer")),
            plain=plain,
        )


def _paths_as_text(settings: Settings) -> dict[str, Any]:
    return {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in settings.items()}
