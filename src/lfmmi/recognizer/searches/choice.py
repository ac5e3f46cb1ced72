"""The one place that chooses the search.

In order of rank, the search is the one that the user's settings name or need; the one that the
model's stored settings name or need; or the first of the model's searches that suits its units.
"""

import logging
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from lfmmi.errors import InputError
from lfmmi.models.description import Description
from lfmmi.recognizer.searches.base import SearchConfig
from lfmmi.recognizer.searches.config import DecodeConfig
from lfmmi.recognizer.searches.graph_config import WIDENED_BEAMS
from lfmmi.support.settings import configured

logger = logging.getLogger(__name__)

# The settings that choose a search just by having a value.
_NEEDED_SEARCH = {
    "lm": "graph",
    "graph": "graph",
    "rescore_lm": "graph",
    "phrases": "graph",
    "spelling_cost": "graph",
    "token_lm": "beam",
}
_WORD_LM_FILES = ("lm", "graph", "transition_model", "words")


def search_config(
    description: Description,
    overrides: Mapping[str, Any],
    *,
    lattices: bool = False,
    warn: bool = True,
) -> SearchConfig:
    """The settings of the search that a model and the user's `decode.*` overrides call for.

    An unknown key or a bad value is an error, and an override with no effect gets a warning.

    Args:
        lattices: whether the caller will use the lattices themselves.
    """
    settings = merge_settings(description.decode, overrides, lattices=lattices)
    config = settings.of_search(_suitable_method(description, settings, overrides))
    if warn:
        _warn_of_idle_overrides(description, config, overrides)
        _warn_of_left_out_files(description, config, overrides)
    return config


def merge_settings(
    stored: Mapping[str, Any], overrides: Mapping[str, Any], *, lattices: bool = False
) -> DecodeConfig:
    """Put the user's choices on top of a model's stored settings, which a new model has none of.

    The result's `method` is "auto" only if no setting calls for a search.
    """
    merged = dict(stored)
    if overrides.keys() & {"lm", "graph"}:  # Either one replaces the stored LM, in either form.
        merged |= dict.fromkeys(_WORD_LM_FILES)
    if method := _chosen_method(overrides):
        merged |= {**overrides, "method": method}
    else:
        merged |= overrides
        if merged.get("method", "auto") == "auto":
            merged["method"] = _chosen_method(merged) or "auto"
    settings = configured(DecodeConfig, "decode", merged)
    return _widened(settings, overrides, lattices) if settings.widen_beams else settings


def _reasons(settings: Mapping[str, Any]) -> dict[str, str]:
    """Each setting that calls for a search, as a message names it, with that search."""
    reasons = {
        f"decode.{key}": method
        for key, method in _NEEDED_SEARCH.items()
        if settings.get(key) is not None
    }
    if (method := settings.get("method", "auto")) != "auto":
        reasons[f"decode.method={method}"] = method
    return reasons


def _chosen_method(settings: Mapping[str, Any]) -> str | None:
    if settings.get("method") == "none":  # It turns off whatever the others call for.
        return "none"
    reasons = _reasons(settings)
    methods = list(reasons.values())
    if any(method != methods[0] for method in methods):
        raise InputError(f"{' and '.join(reasons)} belong to different searches. Drop one.")
    return methods[0] if methods else None


def _widened(settings: DecodeConfig, overrides: Mapping[str, Any], lattices: bool) -> DecodeConfig:
    """Apply `widen_beams`: beams that find the best path may be too narrow to find its rivals."""
    wants_nbest = settings.nbest and settings.method == "graph"
    if lattices or wants_nbest or settings.rescore_lm or settings.phrases:
        chosen = {key: overrides[key] for key in WIDENED_BEAMS if key in overrides}
        return replace(settings.widened(), **chosen)
    if overrides.keys() & set(WIDENED_BEAMS):  # Stored with a fine-tuned model, they must stand.
        return replace(settings, widen_beams=overrides.get("widen_beams", False))
    return settings


def _suitable_method(
    description: Description, settings: DecodeConfig, overrides: Mapping[str, Any]
) -> str:
    lang = description.lang
    spells_words = lang is not None and lang.spells_words and lang.topology == "ctc"
    has_graph = lang is not None or settings.graph is not None
    suits = {"greedy": spells_words, "beam": spells_words, "graph": has_graph}
    possible = [method for method in description.traits.searches if suits[method]]
    if settings.method == "auto":
        return possible[0] if possible else "none"
    if settings.method in (*possible, "none"):
        return settings.method
    if not has_graph:
        remedy = "Give decode.graph=HCLG.fst, decode.transition_model and decode.words."
    elif possible:
        remedy = f"Its searches are: {', '.join(possible)}."
    else:
        remedy = "Drop it."
    culprit = next(iter(_reasons(overrides) or _reasons(asdict(settings))))
    raise InputError(f"{culprit} does not suit this {description.spec['kind']} model. {remedy}")


def _warn_of_idle_overrides(
    description: Description, config: SearchConfig, overrides: Mapping[str, Any]
) -> None:
    defaults = asdict(DecodeConfig()) | description.decode
    active = {"method", "widen_beams", *config.active_keys(description)}
    for key, value in overrides.items():
        if key not in active and value not in (None, defaults[key]):
            logger.warning("decode.%s has no effect. %s", key, config.describe(description))


def _warn_of_left_out_files(
    description: Description, config: SearchConfig, overrides: Mapping[str, Any]
) -> None:
    """Without them, the model does not give the results that its run reported."""
    for key, name in description.left_out.items():
        replacements = {"lm", "graph"} if key in _WORD_LM_FILES else {key}
        if _NEEDED_SEARCH.get(key) != config.name or overrides.keys() & replacements:
            continue
        if key == "lm":
            logger.warning(
                "This checkpoint holds only the small LM of its transcripts, not the run's "
                "decode.lm (%s). Give decode.lm, or use the run's final.ckpt.",
                name,
            )
        else:
            logger.warning(
                "This model's run decoded with decode.%s (%s), which a checkpoint does not hold. "
                "Give it again to get the run's results.",
                key,
                name,
            )
