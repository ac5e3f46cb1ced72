"""What `lfmmi export` does. All is made and checked in a temporary folder, and then copied."""

from __future__ import annotations

import logging
import shlex
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lfmmi.decoding.graph.builder import cached_decoding_graph, warn_of_missing_words
from lfmmi.errors import InputError
from lfmmi.files.atomic import atomic_path
from lfmmi.files.outputs import Outputs, named_paths
from lfmmi.models import exported
from lfmmi.models.checkpoint import System
from lfmmi.models.loading import open_acoustic_model
from lfmmi.models.table import portable_spec
from lfmmi.recognizer.model_card import model_card
from lfmmi.recognizer.searches import make_search, merge_settings, search_config
from lfmmi.support.onnx_extra import require_exporter

logger = logging.getLogger(__name__)


def export(
    checkpoint: str,
    folder: Path,
    decode: Mapping[str, Any],
    *,
    int8: bool = False,
    for_sherpa: bool = False,
    overwrite: bool = False,
) -> None:
    """`decode` overrides the checkpoint's `decode.*` settings, as the export's defaults."""
    require_exporter()
    from lfmmi.runs import sherpa_export  # It needs the extra.

    outputs = Outputs(
        "export",
        inputs=[checkpoint, *named_paths(decode)],
        overwrite=overwrite,
        is_own=exported.is_exported_file,
    )
    names = sherpa_export.FILES if for_sherpa else exported.FILES
    outputs.check(*(folder / name for name in names))
    system = _system(checkpoint, decode)
    with tempfile.TemporaryDirectory() as scratch:
        made = Path(scratch)
        write = sherpa_export.write_for_sherpa if for_sherpa else _write_export
        write(system, made, int8)
        for name in names:  # The manifest is last, since it vouches for the others.
            if not (made / name).exists():
                outputs.remove(folder / name)
                continue
            with outputs.writing(folder / name), atomic_path(folder / name) as partial:
                shutil.copyfile(made / name, partial)
        size = sum(path.stat().st_size for path in made.iterdir())
    logger.info("Wrote %s: %.1f MB.", folder, size / 1e6)
    if not for_sherpa:
        logger.info("To use it: lfmmi transcribe %s AUDIO", shlex.quote(str(folder)))


def _system(checkpoint: str, decode: Mapping[str, Any]) -> System:
    """The checkpoint's, with the settings and the LM that the export will have."""
    system = open_acoustic_model(checkpoint, "cpu")
    if not isinstance(system, System):
        raise InputError(f"{checkpoint}: is an export already. Give the checkpoint.")
    search_config(system, decode)  # It refuses settings that do not suit the model.
    system.decode = asdict(merge_settings(system.decode, decode))
    system.spec = portable_spec(system.spec)
    lm_file = system.decode["lm"]
    system = system.with_own_lm()
    if lm_file:
        logger.info("Using the language model from %s.", lm_file)
    for key, name in system.external_files().items():
        logger.warning(
            "An export does not hold decode.%s (%s). Give it again when you use the model.",
            key,
            name,
        )
    if system.decode["phrases"]:  # Better to hear of a bad phrase now than at the first start.
        make_search(system, system.network)
    return system


def _write_export(system: System, folder: Path, int8: bool) -> None:
    from lfmmi.models.export.networks import initial_state, write_networks

    graph = None
    if system.lang and system.word_lm and "graph" in system.traits.searches:
        graph = cached_decoding_graph(system.lang, system.word_lm)
        warn_of_missing_words(graph)
    write_networks(system, folder, int8=int8)
    exported.write_description(folder, system, graph, initial_state(system))
    parameters = sum(parameter.numel() for parameter in system.model.parameters())
    exported.write_manifest(folder, parameters=parameters, int8=int8)
    card = model_card(exported.read_export(folder))
    (folder / exported.CARD).write_text(card, encoding="utf-8")
    exported.write_manifest(folder, parameters=parameters, int8=int8)  # Now with the card.
