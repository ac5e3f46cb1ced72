"""The settings of `lfmmi train`, checked once and typed from there on. See `conf/train.yaml`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from lfmmi.audio.features import FeatureConfig
from lfmmi.data.batching.chunks import ChunkConfig
from lfmmi.data.prepared import check_chunks
from lfmmi.errors import InputError
from lfmmi.runs.targets import built_section, check_trainer_settings
from lfmmi.support.settings import check_integer, check_number, configured
from lfmmi.training.config import DataConfig, SaveConfig, Settings, SystemConfig, check_keys
from lfmmi.training.optim import OptimConfig, SchedulerConfig

_REQUIRED = {"run_dir", "cache_dir", "data", "model", "trainer"}


@dataclass(frozen=True)
class TrainConfig:
    """All that `lfmmi train`, `prepare` and `check` are given.

    Attributes:
        chunks: None to train on whole utterances.
        aligner: the checkpoint that aligns the chunks, if the corpus has no alignments.
        ensemble: how many networks are trained, to be joined into one model.
        settings: the plain values that all this was parsed from, which a run stores. The Trainer's
            objects are built from them only by a run that trains, since a logger has side effects.
    """

    run_dir: Path
    overwrite: bool
    data: DataConfig
    features: FeatureConfig
    system: SystemConfig
    chunks: ChunkConfig | None
    aligner: str | None
    optim: OptimConfig
    scheduler: SchedulerConfig
    save: SaveConfig
    compile: bool
    ensemble: int
    memory_budget: int | None
    optimized_metric: str
    report_audio: bool
    settings: Settings

    @classmethod
    def parse(cls, settings: Settings) -> TrainConfig:
        """A section that is left out has its defaults."""
        if missing := _REQUIRED - settings.keys():
            raise InputError(
                f"The settings lack {', '.join(sorted(missing))}. In a config of your own, put "
                "`train` first in its defaults list."
            )
        check_trainer_settings(settings)
        if (budget := settings.get("memory_budget")) is not None:
            check_number("memory_budget", budget, 1, 1e15)
        if (ensemble := settings.get("ensemble")) is not None:
            check_integer("ensemble", ensemble, 1, 64)
        data = DataConfig.parse({**settings, "augment": built_section(settings, "augment")})
        chunks, aligner = _parse_chunks(built_section(settings, "chunks"))
        if chunks is not None:
            check_chunks(data.loader, data.augment)
        system = SystemConfig.parse(settings)
        system.check_can_label(data.options)
        if chunks is not None and data.options.get("unlabeled") is not None:
            raise InputError("data.unlabeled trains on whole utterances. Drop chunks.frames.")
        return cls(
            run_dir=Path(str(settings["run_dir"])),
            overwrite=settings.get("overwrite", False),
            data=data,
            features=configured(FeatureConfig, "features", settings.get("features", {})),
            system=system,
            chunks=chunks,
            aligner=aligner,
            optim=OptimConfig.parse(built_section(settings, "optim")),
            scheduler=SchedulerConfig.parse(built_section(settings, "scheduler")),
            save=configured(SaveConfig, "save", built_section(settings, "save")),
            compile=settings.get("compile", False),
            ensemble=ensemble or 1,
            memory_budget=budget and int(budget),
            optimized_metric=str(settings.get("optimized_metric", "val/wer")),
            report_audio=settings.get("report_audio", True),
            settings=settings,
        )


def _parse_chunks(section: Settings) -> tuple[ChunkConfig | None, str | None]:
    options = dict(section)
    aligner = options.pop("checkpoint", None)
    if options.get("frames") is not None:
        return configured(ChunkConfig, "chunks", options), None if aligner is None else str(aligner)
    if aligner is not None:
        raise InputError("chunks.checkpoint needs a size too, such as chunks.frames=150.")
    check_keys("chunks", options, ChunkConfig)
    return None, None
