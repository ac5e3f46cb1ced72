"""The files that Hydra itself writes, which must no more replace a user's than a job's may."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig

from lfmmi.files.outputs import Outputs


def config_files(hydra: Any) -> Iterator[Path]:
    """Where the primary config may have been read from, given Hydra's section of a config."""
    name = str(hydra.job.config_name).removesuffix(".yaml")
    for source in hydra.runtime.config_sources:
        if source.schema == "file":
            yield Path(hydra.runtime.cwd, source.path, f"{name}.yaml")


def hydra_outputs(config: DictConfig, settings: Mapping[str, Any]) -> Outputs:
    return Outputs(
        "hydra",
        inputs=list(config_files(config.hydra)),
        overwrite=settings.get("overwrite", False),
        option="overwrite=true",
        is_own=partial(_is_of_our_job, config.hydra.job.name),
    )


def check_job_files(config: DictConfig, settings: Mapping[str, Any]) -> None:
    """Refuse a job whose copy of the config would replace other files. Its config is current."""
    if (subdir := config.hydra.output_subdir) is not None:
        folder = Path(config.hydra.runtime.output_dir, subdir)
        names = ("config.yaml", "hydra.yaml", "overrides.yaml")
        hydra_outputs(config, settings).check(*(folder / name for name in names))


def _is_of_our_job(job_name: str, path: Path) -> bool:
    """Hydra stores the job's name in multirun.yaml, and in hydra.yaml for the files beside it."""
    if path.name != "multirun.yaml":
        path = path.with_name("hydra.yaml")
    try:
        stored = yaml.safe_load(path.read_text(encoding="utf-8"))["hydra"]["job"]["name"]
    except (KeyError, OSError, TypeError, ValueError, yaml.YAMLError):
        return False
    return stored == job_name or str(stored).startswith("lfmmi-")
