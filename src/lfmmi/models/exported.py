"""The folder that `lfmmi export` writes. Reading it needs no torch, and runs no code of its own.

`lfmmi.json` gives the format, and the SHA-256 of each other file. So a folder that is incomplete,
damaged, or mixed from two exports is refused. docs/export.md lists the files.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lfmmi.errors import InputError, check_format
from lfmmi.files.array_file import map_arrays, save_arrays
from lfmmi.files.digest import content_digest
from lfmmi.lang.g2p import G2p
from lfmmi.lang.units.phones import Phones
from lfmmi.models.description import Description, Traits, restored_fields
from lfmmi.models.onnx_network import OnnxNetwork
from lfmmi.version import RELEASE

if TYPE_CHECKING:
    from lfmmi.decoding.graph.store import DecodingGraph

FORMAT = 1
MANIFEST, DESCRIPTION, GRAPH, CARD = "lfmmi.json", "description.bin", "graph.bin", "README.md"
NETWORKS = ("network", "predictor", "joiner")
# A network too large for one ONNX file has its weights beside it, in NAME.onnx.data.
NETWORK_FILES = [f"{name}.onnx{ending}" for name in NETWORKS for ending in ("", ".data")]
FILES = (*NETWORK_FILES, DESCRIPTION, GRAPH, CARD, MANIFEST)
_KIND = "lfmmi export"
_ARRAY = "$array"  # In the description, {_ARRAY: name} stands for the array of that name.


@dataclass(eq=False, kw_only=True)
class ExportedModel(Description):
    """What `read_export` returns.

    Attributes:
        graph: the decoding graph of `word_lm`.
        files: those that it consists of, by name.
        start: a transducer's initial state, for one hypothesis.
    """

    graph: DecodingGraph | None
    files: dict[str, Path]
    parameters: int
    int8: bool
    start: Sequence[np.ndarray] = field(default=())

    @cached_property
    def network(self) -> OnnxNetwork:
        return open_networks(self.files, self.start)


def open_networks(files: Mapping[str, Path], start: Sequence[np.ndarray]) -> OnnxNetwork:
    paths = {name: files[f"{name}.onnx"] for name in NETWORKS if f"{name}.onnx" in files}
    return OnnxNetwork(paths, start)


def write_description(
    folder: Path, description: Description, graph: DecodingGraph | None, start: Sequence[np.ndarray]
) -> None:
    """Write what decoding needs. The LM goes with its graph, and only training needs the rest."""
    fields = {name: getattr(description, name) for name in Description.__dataclass_fields__}
    state = replace(Description(**fields), denominator=None, word_lm=None).state_dict()
    units = description.lang and description.lang.units
    state["trained_g2p"] = None
    if isinstance(units, Phones) and units.g2p is None:  # For the new words of phrases.
        state["trained_g2p"] = units.train_g2p().state_dict()
    state["traits"], state["start"] = asdict(description.traits), list(start)
    arrays: dict[str, np.ndarray] = {}
    save_arrays({"state": _without_arrays(state, arrays), **arrays}, folder / DESCRIPTION)
    if graph is not None:
        graph.save(folder / GRAPH)


def write_manifest(folder: Path, *, parameters: int, int8: bool) -> None:
    names = [name for name in FILES if name != MANIFEST and (folder / name).exists()]
    manifest = {
        "kind": _KIND,
        "format": FORMAT,
        "lfmmi": RELEASE,
        "parameters": parameters,
        "int8": int8,
        "sha256": {name: content_digest(folder / name) for name in names},
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


def read_manifest(path: Path) -> dict[str, Any]:
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["kind"] == _KIND:
            check_format(path, manifest["format"], FORMAT)
            digests = manifest["sha256"]
            has_facts = {"parameters", "int8"} <= manifest.keys()
            if has_facts and {"network.onnx", DESCRIPTION} <= digests.keys() <= set(FILES):
                return dict(manifest)
    except InputError:
        raise
    except OSError as error:
        raise _damaged(path, f"cannot be read ({error.strerror})") from None
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    raise _damaged(path, "is damaged")


def needed_files(manifest: Mapping[str, Any]) -> list[str]:
    """The card is the user's to edit or to drop."""
    return [name for name in manifest["sha256"] if name != CARD]


def read_export(folder: Path) -> ExportedModel:
    manifest = read_manifest(folder / MANIFEST)
    files = {name: folder / name for name in needed_files(manifest)}
    for name, path in files.items():
        if not path.is_file():
            raise _damaged(path, "is missing")
        if content_digest(path) != manifest["sha256"][name]:
            raise _damaged(path, "is damaged, or belongs to another export")
    stored = map_arrays(files[DESCRIPTION])
    state = _with_arrays(stored["state"], stored)
    fields = restored_fields(state)
    if state["trained_g2p"] is not None:
        fields["lang"].units.trained_g2p = G2p.from_state_dict(state["trained_g2p"])
    graph = None
    if GRAPH in files:
        from lfmmi.decoding.graph.store import DecodingGraph

        graph = DecodingGraph.load(files[GRAPH])
        graph.check_model(fields["num_classes"], fields["lang"])
        fields["word_lm"] = graph.lm
    traits: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in state["traits"].items()
    }
    model = ExportedModel(
        **fields,
        traits=Traits(**traits),
        graph=graph,
        files=files,
        parameters=manifest["parameters"],
        int8=manifest["int8"],
        start=state["start"],
    )
    # `lfmmi export` stores no such setting, and a folder from elsewhere must not choose our files.
    if model.external_files() or isinstance(model.decode.get("phrases"), str):
        raise _damaged(files[DESCRIPTION], "names a file outside the export")
    return model


def is_exported_file(path: Path) -> bool:
    """Whether the file is a manifest, or is as the manifest beside it lists it."""
    try:
        digests = read_manifest(path.with_name(MANIFEST))["sha256"]
        return path.name == MANIFEST or digests.get(path.name) == content_digest(path)
    except InputError:
        return False


def _without_arrays(state: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Move each array of nested dicts and lists to `arrays`, and leave its name."""
    if isinstance(state, np.ndarray):
        name = str(len(arrays))
        arrays[name] = state
        return {_ARRAY: name}
    if isinstance(state, dict):
        return {key: _without_arrays(value, arrays) for key, value in state.items()}
    if isinstance(state, list | tuple):
        return [_without_arrays(item, arrays) for item in state]
    return state


def _with_arrays(state: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(state, dict) and state.keys() == {_ARRAY}:
        return arrays[state[_ARRAY]].copy()  # They are small, and kernels take writable ones.
    if isinstance(state, dict):
        return {key: _with_arrays(value, arrays) for key, value in state.items()}
    if isinstance(state, list):
        return [_with_arrays(item, arrays) for item in state]
    return state


def _damaged(path: Path, problem: str) -> InputError:
    return InputError(f"{path}: {problem}. Copy the whole folder again, or run `lfmmi export`.")
