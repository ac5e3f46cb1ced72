"""Time the graph compilers at full size, on one core: `python benchmarks/graphs.py`.

The text is synthetic: 20,000 words with Zipf frequencies and random pronunciations over 39 phones,
a tenth with two. Each stage runs in a process of its own, so that its peak memory is its own.
Times are CPU seconds.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

from lfmmi.decoding.graph.builder import build_decoding_graph
from lfmmi.decoding.graph.decoder import GraphDecoder
from lfmmi.decoding.graph.store import DecodingGraph
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from lfmmi.lm.estimate import estimate_lm
from lfmmi.lm.ngram import ArpaLm
from lfmmi.models.checkpoint import to_tensors


def make_corpus(folder, scale):
    random = np.random.default_rng(0)
    words = np.array([f"W{index}" for index in range(max(int(20_000 * scale), 50))], object)

    def zipf(count, size, offset):
        weights = 1 / (np.arange(count) + offset)
        return random.choice(count, size, p=weights / weights.sum())

    with (folder / "lexicon.txt").open("w") as file:
        for rank, word in enumerate(words):
            # As in English, common words are short.
            phones = zipf(39, 1 + random.poisson(0.55 * np.log(rank + 5)), 6)
            for _ in range(1 + (random.random() < 0.1)):
                print(word, *(f"P{phone}" for phone in phones), file=file)
                phones[random.integers(len(phones))] = random.integers(39)
    sizes = random.integers(15, 41, int(250_000 * scale))
    drawn = np.split(words[zipf(len(words), sizes.sum(), 2)], sizes.cumsum()[:-1])
    sentences = [" ".join(sentence) for sentence in drawn]
    (folder / "text").write_text("\n".join(sentences))
    lm = estimate_lm(sentences[: int(22_000 * scale)], 3, vocabulary=words)
    lm.write(folder / "lm.arpa")
    return f"{len(sentences):,} sentences; {len(lm.words):,} words, {sum(lm.counts):,} n-grams"


def denominator(folder, name, options):
    config = LangConfig(lexicon=folder / "lexicon.txt", context="biphone", **options)
    lang = Lang.build((folder / "text").read_text().splitlines(), config)
    torch.save(to_tensors(lang.state_dict()), folder / f"{name}.pt")
    return f"{lang.denominator()}, {lang.num_classes} classes"


def numerators(folder, name):
    lang = Lang.from_state_dict(torch.load(folder / f"{name}.pt"))
    sentences = (folder / "text").read_text().splitlines()[:1000]
    start = time.process_time()
    arcs = [lang.numerator(sentence).num_arcs for sentence in sentences]
    rate = len(sentences) / (time.process_time() - start)
    return f"{rate:.0f} a second, {np.mean(arcs):.0f} arcs each"


def decoding_graph(folder, name):
    if name == "ctc":
        config = LangConfig(lexicon=folder / "lexicon.txt")
        lang = Lang.build(["W0"], config, mmi=False)
        torch.save(to_tensors(lang.state_dict()), folder / "ctc.pt")
    lang = Lang.from_state_dict(torch.load(folder / f"{name}.pt"))
    graph = build_decoding_graph(lang, ArpaLm.read(folder / "lm.arpa"))
    graph.save(folder / "graph")
    return repr(graph)


def decode_noise(folder):
    graph = DecodingGraph.load(folder / "graph")
    decoder = GraphDecoder(graph)
    scores = np.random.default_rng(0).normal(size=(1000, graph.num_classes))
    decoder.decode(scores[:1])
    start = time.process_time()
    decoder.decode(scores)
    return f"{len(scores) / (time.process_time() - start):.0f} frames a second once loaded"


def measured(stage, *arguments):
    start = time.process_time()
    result = stage(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return f"{time.process_time() - start:6.1f} s {peak:5.2f} GB  {result}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the corpus by this factor")
    stages = {
        "corpus": (make_corpus, parser.parse_args().scale),
        "denominator, biphones": (denominator, "smoothed", {}),
        "denominator, unsmoothed": (denominator, "unsmoothed", {"phone_lm_smoothing": False}),
        "numerators, biphones": (numerators, "smoothed"),
        "decoding graph, biphones": (decoding_graph, "smoothed"),
        "  load, and decode noise": (decode_noise,),
        "decoding graph, CTC": (decoding_graph, "ctc"),
    }
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        for title, (stage, *arguments) in stages.items():
            with ProcessPoolExecutor(1, context) as pool:
                line = pool.submit(measured, stage, Path(folder), *arguments).result()
            print(f"{title:26}{line}", flush=True)


if __name__ == "__main__":
    main()
