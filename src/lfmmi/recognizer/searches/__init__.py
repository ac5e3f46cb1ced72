"""The searches, which turn a network's scores into words."""

from collections.abc import Mapping
from typing import Any

from lfmmi.errors import InputError
from lfmmi.models.description import Description
from lfmmi.models.network import Network
from lfmmi.recognizer.searches.base import Search, SearchConfig
from lfmmi.recognizer.searches.choice import merge_settings, search_config
from lfmmi.recognizer.searches.config import FILE_SETTINGS, SWEEPABLE, DecodeConfig
from lfmmi.recognizer.searches.graph_config import GraphConfig
from lfmmi.recognizer.searches.tokens import BeamConfig, GreedyConfig, GreedySearch

__all__ = [
    "FILE_SETTINGS",
    "SWEEPABLE",
    "DecodeConfig",
    "Search",
    "SearchConfig",
    "build_search",
    "make_search",
    "merge_settings",
    "search_config",
]


def make_search(
    description: Description,
    network: Network,
    overrides: Mapping[str, Any] | None = None,
    *,
    lattices: bool = False,
) -> Search[Any]:
    """Choose a search and build it. The arguments are those of `search_config`."""
    config = search_config(description, overrides or {}, lattices=lattices)
    return build_search(description, network, config)


def build_search(description: Description, network: Network, config: SearchConfig) -> Search[Any]:
    """Read the files that the search needs."""
    try:
        return _search_class(config)(description, network, config)
    except InputError as error:
        # A checkpoint of format 1 may name files, which its user has never heard of.
        for key in FILE_SETTINGS:
            path = description.decode.get(key)
            is_stored = description.provenance.version is None and isinstance(path, str)
            if is_stored and str(error).startswith(f"{path}:"):
                raise InputError(
                    f"{error} The checkpoint names it as decode.{key}: set that to where the file "
                    "is now, or to null."
                ) from None
        raise


def _search_class(config: SearchConfig) -> type[Search[Any]]:
    """Only the code of the search that is used is imported."""
    if isinstance(config, GraphConfig):
        from lfmmi.recognizer.searches.graph import GraphSearch

        return GraphSearch
    if isinstance(config, BeamConfig):
        from lfmmi.recognizer.searches.beam import BeamSearch

        return BeamSearch
    if isinstance(config, GreedyConfig):
        return GreedySearch
    return Search
