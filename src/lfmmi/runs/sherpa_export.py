"""`lfmmi export --format sherpa-onnx`: the files that stock sherpa-onnx runs."""

import logging
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from lfmmi.audio.features import Extractor, FeatureConfig
from lfmmi.decoding.graph.static import build_static_graph
from lfmmi.errors import InputError
from lfmmi.graphs.openfst_binary import write_const
from lfmmi.lang.lang import Lang
from lfmmi.models.checkpoint import System
from lfmmi.models.export.check import INT8_TOLERANCE, relative_error, synthetic_audio
from lfmmi.models.export.networks import write_networks
from lfmmi.models.export.sherpa import POWER_SCALE, SherpaWrappers
from lfmmi.models.export.sherpa_calls import offline_scores, streamed_scores
from lfmmi.models.exported import CARD
from lfmmi.models.network import ScoreFunction
from lfmmi.recognizer.model_card import model_card
from lfmmi.recognizer.searches import search_config
from lfmmi.recognizer.searches.graph_config import GraphConfig
from lfmmi.text.words import is_tag

logger = logging.getLogger(__name__)

OFFLINE, STREAMING, TOKENS = "model.onnx", "streaming.onnx", "tokens.txt"
GRAPH, WORDS = "graph.fst", "words.txt"
FILES = (OFFLINE, STREAMING, TOKENS, GRAPH, WORDS, CARD)
_SPACE = "▁"
_TOLERANCE = 0.02  # Its features have no dither.
_USAGE = """\
It is for sherpa-onnx, which takes it for a Zipformer with a CTC head.

    recognizer = sherpa_onnx.OfflineRecognizer.from_zipformer_ctc(
        model="model.onnx", {arguments}
    )
"""
_STREAMING_USAGE = """\
    live = sherpa_onnx.OnlineRecognizer.from_zipformer2_ctc(
        model="streaming.onnx", {arguments}
    )
"""


def write_for_sherpa(system: System, folder: Path, int8: bool) -> None:
    features = _checked_features(system)
    lang, config = system.lang, search_config(system, {}, warn=False)
    if lang is None or not system.traits.scores_classes:
        raise InputError(
            "--format sherpa-onnx is for CTC and chain models with units of their own. "
            "Export this one in the default format."
        )
    columns = _column_order(lang)
    arguments = (
        f'tokens="{TOKENS}", sample_rate={features.sample_rate}, feature_dim={features.dims}'
    )
    if isinstance(config, GraphConfig):
        _write_graph(system, lang, config, columns, folder)
        arguments += f', ctc_graph="{GRAPH}"'
    elif lang.topology != "ctc":
        raise InputError("A chain model needs a graph. Give --lm, or --decode method=graph.")
    _write_symbols(folder / TOKENS, _column_names(lang, columns))

    with tempfile.TemporaryDirectory() as scratch:
        network = write_networks(system, Path(scratch), int8=int8, with_state=False)["network"]
    wrappers = SherpaWrappers(network, features, system.subsampling, columns.tolist())
    (folder / OFFLINE).write_bytes(wrappers.offline().SerializeToString())
    _check(system, partial(offline_scores, folder / OFFLINE), columns, int8)
    usage = _USAGE
    if (context := system.traits.context) and features.normalize in ("running_mean", "none"):
        (folder / STREAMING).write_bytes(wrappers.streaming(context).SerializeToString())
        _check(system, partial(streamed_scores, folder / STREAMING), columns, int8)
        usage += _STREAMING_USAGE
    else:
        logger.info("The model needs whole utterances, so there is no %s.", STREAMING)
    if isinstance(config, GraphConfig):
        usage += f"\nA result's `words` are ids in `{WORDS}`.\n"
    card = model_card(system, usage.format(arguments=arguments))
    (folder / CARD).write_text(card, encoding="utf-8")


def _checked_features(system: System) -> FeatureConfig:
    features = Extractor(system.features).config
    if (features.kind, features.frame_shift, features.options) != ("fbank", 0.01, {}):
        raise InputError(
            "sherpa-onnx computes only features.kind=fbank, every 10 ms and with no options. "
            "Export this model in the default format, or train one on those features."
        )
    return features


def _column_order(lang: Lang) -> np.ndarray:
    """(classes,) a permutation that is its own inverse.

    sherpa-onnx takes column 0 for the blank: it drops a word whose label is there, and ends a
    sentence after a run of it. In a chain model, the later frames of silence come closest.
    """
    columns = np.arange(lang.num_classes)
    if lang.topology == "chain":
        blank = 2 * (lang.units.silence or 1) - 1
        columns[[0, blank]] = blank, 0
    return columns


def _column_names(lang: Lang, columns: np.ndarray) -> list[str]:
    """For CTC, what the result's text is joined from."""
    tokens = [lang.tokens[token] for token in lang.hmm.column_tokens[columns]]
    if lang.topology == "chain":
        names = [f"{_SPACE}{token}/{column}" for column, token in enumerate(tokens)]
    elif lang.kind in ("words", "phones"):
        names = [_SPACE + token for token in tokens]
    elif lang.kind == "characters":
        names = [_SPACE + token if len(token) > 1 and is_tag(token) else token for token in tokens]
        if lang.units.separator:
            names[lang.units.separator] = _SPACE
    else:
        names = tokens
    return ["<blk>", *names[1:]]


def _write_graph(
    system: System, lang: Lang, config: GraphConfig, columns: np.ndarray, folder: Path
) -> None:
    """Its decoder has no weights or penalties, so they go into the costs."""
    if system.word_lm is None:
        raise InputError("The checkpoint holds no word LM. Give --lm FILE.arpa.")
    if config.phrases or config.spelling_cost is not None:
        logger.warning("%s has only the LM's words, and no phrases or spelt words.", GRAPH)
    graph, words = build_static_graph(lang, system.word_lm)
    cost = config.lm_weight * graph.cost + config.insertion_penalty * (graph.olabel > 0)
    if "silence_penalty" in config.active_keys(system):
        in_silence = np.flatnonzero(lang.hmm.column_tokens == lang.units.silence)
        cost += config.silence_penalty * np.isin(graph.ilabel - 1, in_silence[::2])
    final_cost = graph.final_cost.copy()
    final_cost[np.isfinite(final_cost)] *= config.lm_weight
    ilabel = np.append(0, columns + 1)[graph.ilabel]
    with open(folder / GRAPH, "wb") as file:
        write_const(replace(graph, ilabel=ilabel, cost=cost, final_cost=final_cost), file)
    _write_symbols(folder / WORDS, ["<eps>", *words])


def _write_symbols(path: Path, symbols: Iterable[str]) -> None:
    lines = (f"{symbol} {index}\n" for index, symbol in enumerate(symbols))
    path.write_text("".join(lines), encoding="utf-8", newline="\n")


def _check(system: System, run: ScoreFunction, columns: np.ndarray, int8: bool) -> None:
    """Compare with torch from the audio on, so that the normalisation is checked too."""
    ours = Extractor(system.features)
    plain = Extractor(replace(ours.config, normalize="none", dither=0.0))
    _, right = system.traits.context or (0, 0)
    audio = synthetic_audio(2.0 + right * ours.config.frame_shift, ours.sample_rate)
    expected = system.network.scores(ours(audio, ours.sample_rate))[:, columns]
    filterbanks = plain(audio, ours.sample_rate) - np.float32(np.log(POWER_SCALE))
    scores = run(filterbanks)
    error = relative_error(scores, expected[: len(scores)])
    if not error <= (INT8_TOLERANCE if int8 else _TOLERANCE):
        raise InputError(
            f"On sherpa-onnx's features, the scores differ from torch's by {error:.1%}, so nothing "
            "was written. Export this model in the default format."
        )
