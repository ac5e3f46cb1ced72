"""A run's decoding graph, built once for all its ranks and restarts."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path

from lfmmi.decoding.graph.builder import build_decoding_graph
from lfmmi.decoding.graph.store import FORMAT, DecodingGraph
from lfmmi.errors import InputError
from lfmmi.files.cache import locked
from lfmmi.lang.lang import Lang
from lfmmi.lm.ngram import ArpaLm
from lfmmi.version import RELEASE

logger = logging.getLogger(__name__)


def cached_decoding_graph(lang: Lang, word_lm: ArpaLm, cache_dir: Path) -> DecodingGraph:
    sources = [RELEASE, FORMAT, lang.fingerprint, word_lm.digest]
    key = hashlib.sha256(ascii(sources).encode())
    path = Path(cache_dir, "lang", f"decoding-graph-{key.hexdigest()[:32]}.npz")
    with suppress(InputError):
        return DecodingGraph.load(path)
    with locked(path):
        with suppress(InputError):  # Another process may have made it meanwhile.
            return DecodingGraph.load(path)
        if path.exists():
            logger.warning("%s is damaged, and is being made again.", path)
        logger.info("Building the decoding graph of %d words.", len(word_lm.words))
        graph = build_decoding_graph(lang, word_lm)
        graph.save(path)
        return graph
