"""The public API may grow, but what `fixtures/public_api.json` lists must keep working.

That file is the first release's, and is never edited. `python -m tests.test_public_api` records
what has been added since in `fixtures/public_api_added.json`.
"""

import importlib
import inspect
import io
import json
import pkgutil
import re
from contextlib import redirect_stdout
from dataclasses import fields
from functools import cache
from pathlib import Path

import pytest
from yaml import safe_load

from lfmmi.audio.features import FeatureConfig
from lfmmi.cli import COMMANDS
from lfmmi.cli.hydra.config import compose, conf_dir
from lfmmi.data import SpeechDataModule
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.inputs.augment import AugmentConfig

PINNED = Path(__file__).parent / "fixtures" / "public_api.json"
ADDED = PINNED.with_name("public_api_added.json")
PACKAGES = ["lfmmi", "lfmmi.data", "lfmmi.decoding", "lfmmi.lang", "lfmmi.metrics", "lfmmi.models"]
PACKAGES += ["lfmmi.training"]
# Members that other packages of ours use, and that users are not promised.
INTERNAL = {
    *(f"lfmmi.Recognizer.{name}" for name in ("__init__", "load_search", "text_reader")),
    "lfmmi.Endpoints.pause_needed",
    "lfmmi.models.Model.input_context",
    *(f"lfmmi.models.Encoder.{name}" for name in ("is_pretrained", "training_options")),
    *(f"lfmmi.GraphBatch.{name}" for name in ("layout", "packed")),
    *(f"lfmmi.lang.Lang.{name}" for name in ("__init__", "spell", "columns_fingerprint")),
    *(f"lfmmi.lang.Lang.{name}" for name in ("fingerprint", "replaced_words", "spells_words")),
    *(f"lfmmi.data.LengthSampler.{name}" for name in ("fraction_done", "largest_batch")),
    *(f"lfmmi.training.SpeechModule.{name}" for name in ("__init__", "search", "record")),
    *(
        f"lfmmi.data.SpeechDataModule.{name}"
        for name in vars(SpeechDataModule)
        if name != "from_data"
    ),
}
# Classes that are not exported, but that public functions return, with their promised members.
RETURNED = {
    "lfmmi.lm.ngram.ArpaLm": ["write"],
    "lfmmi.losses.likelihood.BestPath": ["__new__"],
    **{
        f"lfmmi.formats.results.{name}": ["__init__"]
        for name in ("Alignment", "Interval", "Transcription")
    },
}
# The classes that take config sections, whose keys the YAML files need not list.
SECTIONS = {"features": FeatureConfig, "loader": LoaderConfig, "augment": AugmentConfig}


def parameters(function):
    return [
        str(each.replace(annotation=each.empty)) + (" keyword" * (each.kind >= each.KEYWORD_ONLY))
        for each in inspect.signature(function).parameters.values()
    ]


def signatures():
    found = {}
    for package in PACKAGES:
        module = importlib.import_module(package)
        for name in module.__all__:
            value = getattr(module, name)
            members = {"": value}
            if inspect.isclass(value):
                members = {f".{key}": getattr(value, key) for key in vars(value)}
                members = {k: v for k, v in members.items() if k == ".__init__" or k[1] != "_"}
            found[f"{package}.{name}"] = []
            for suffix, member in members.items():
                is_function = inspect.isfunction(member) or inspect.ismethod(member)
                found[f"{package}.{name}{suffix}"] = parameters(member) if is_function else []
    for path, members in RETURNED.items():
        returned = pkgutil.resolve_name(path)
        for member in members:
            found[f"{returned.__name__}.{member}"] = parameters(getattr(returned, member))
    return {name: each for name, each in found.items() if name not in INTERNAL}


@cache
def config_keys():
    def keys(settings, prefix):
        for key, value in settings.items():
            yield f"{prefix}{key}"
            if isinstance(value, dict):
                yield from keys(value, f"{prefix}{key}.")

    needed = {
        "train": [],
        "evaluate": ["checkpoint=x"],
        "align": ["checkpoint=x"],
        "combine": ["checkpoints=[x]", "out=x"],
    }
    found = {key for name, more in needed.items() for key in keys(compose(name, more), f"{name} ")}
    for path in conf_dir().glob("*/**/*.yaml"):
        choice = path.relative_to(conf_dir()).with_suffix("").as_posix()
        settings = (
            {} if choice.startswith(("experiment", "preset")) else safe_load(path.read_text())
        )
        settings.pop("defaults", None)
        found |= {choice, *keys(settings, f"{choice} ")}
    found |= {f"{name}.{each.name}" for name, cls in SECTIONS.items() for each in fields(cls)}
    return sorted(found)


@cache
def flags():
    found = set()
    for name in COMMANDS:
        with redirect_stdout(io.StringIO()) as shown, pytest.raises(SystemExit):
            importlib.import_module(f"lfmmi.cli.{name}").main(["--help"])
        usage = shown.getvalue().split("\n\n")[0]
        found |= {f"{name} {flag}" for flag in re.findall(r"(?<![\w-])--?[a-z][\w-]*", usage)}
    return sorted(found)


@pytest.fixture(params=[PINNED, ADDED], ids=["released", "added"])
def pinned(request):
    return json.loads(request.param.read_text())


def test_the_exported_names_are_the_pinned_ones():
    released, added = (json.loads(path.read_text())["signatures"] for path in (PINNED, ADDED))
    assert signatures().keys() == released.keys() | added.keys()


def test_old_calls_still_mean_the_same(pinned):
    found = signatures()
    for name, before in pinned["signatures"].items():
        now = found[name]
        positional = [each for each in before if not each.endswith(" keyword")]
        assert now[: len(positional)] == positional and set(before) <= set(now), name
        assert all("=" in each or "*" in each for each in set(now) - set(before)), name


def test_commands_flags_and_config_keys_remain(pinned):
    assert set(pinned["flags"]) <= set(flags())
    assert set(pinned["config_keys"]) <= set(config_keys())


if __name__ == "__main__":
    old = json.loads(PINNED.read_text())
    added = {
        "signatures": {k: v for k, v in signatures().items() if old["signatures"].get(k) != v},
        "flags": sorted(set(flags()) - set(old["flags"])),
        "config_keys": sorted(set(config_keys()) - set(old["config_keys"])),
    }
    ADDED.write_text(json.dumps(added, indent=1) + "\n")
