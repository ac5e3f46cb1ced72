"""The searches, and the choice among those that a model declares."""

import logging
from dataclasses import asdict

from lfmmi.errors import InputError
from lfmmi.models.checkpoint import System
from lfmmi.recognizer.searches.base import Search
from lfmmi.recognizer.searches.beam import BeamSearch
from lfmmi.recognizer.searches.config import (
    FILE_SETTINGS,
    LATTICE_OPTIONS,
    SWEEPABLE,
    DecodeConfig,
    decode_config,
)
from lfmmi.recognizer.searches.graph import GraphSearch
from lfmmi.recognizer.searches.greedy import GreedySearch

__all__ = ["FILE_SETTINGS", "SWEEPABLE", "DecodeConfig", "Search", "decode_config", "make_search"]

logger = logging.getLogger(__name__)

_SEARCHES = {cls.method: cls for cls in (Search, GreedySearch, BeamSearch, GraphSearch)}


def make_search(system: System, config: DecodeConfig) -> Search:
    """Build the search that the model and the settings call for."""
    search = _SEARCHES[_method(system, config)](system, config)
    stored, active = asdict(DecodeConfig()) | system.decode, search.settings()
    for key, value in asdict(config).items():
        if value not in (None, stored[key]) and key not in active:
            logger.warning("decode.%s has no effect. %s", key, search.describe())
    return search


def _method(system: System, config: DecodeConfig) -> str:
    possible = [name for name in system.model.searches if _SEARCHES[name].suits(system, config)]
    needs = {"lm": "graph", "graph": "graph", "token_lm": "beam"}
    given = {f"decode.{key}": method for key, method in needs.items() if getattr(config, key)}
    given |= {f"decode.{k}": "graph" for k in LATTICE_OPTIONS if getattr(config, k) is not None}
    if config.method == "greedy" and config.spelling_cost == system.decode.get("spelling_cost"):
        given.pop("decode.spelling_cost", None)  # The model keeps it for when it is given an LM.
    if config.method == "none":
        return "none"
    if config.method != "auto":
        given[f"decode.method={config.method}"] = config.method
    if len(set(given.values())) > 1:
        raise InputError(f"{' and '.join(given)} belong to different searches. Drop one.")
    for setting, method in given.items():
        if method not in possible:
            remedy = f"Its searches are: {', '.join(possible)}." if possible else "Drop it."
            if system.lang is None and not config.graph:
                remedy = "Give decode.graph=HCLG.fst, decode.transition_model and decode.words."
            raise InputError(f"{setting} does not suit this {system.spec['kind']} model. {remedy}")
    return next(iter([*given.values(), *possible, "none"]))
