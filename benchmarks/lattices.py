"""Lattice decoding beside latgen-faster-mapped: one thread, the same graph, scores and beams.

    python -m benchmarks.lattices CHECKPOINT GRAPH DATA --kaldi PREFIX

CHECKPOINT is a chain model, GRAPH is from `lfmmi graph`, and DATA is a Kaldi data directory with a
file for each utterance. Times are the least CPU time of a few turns each. They include
determinising and writing the lattices, and not loading the graph.
"""

import argparse
import multiprocessing
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.losses.measure import resident_peak
from lfmmi.audio.features import Extractor
from lfmmi.audio.reading import AudioFile
from lfmmi.batch import Batch
from lfmmi.decoding.graph.arc_table import ArcTable
from lfmmi.decoding.graph.decoder import GraphDecoder
from lfmmi.decoding.graph.store import DecodingGraph
from lfmmi.decoding.lattices.archive import write_lattices
from lfmmi.files.matrix import matrix_writer, read_matrices
from lfmmi.graphs.fst_operations import from_arcs
from lfmmi.graphs.openfst_binary import write_const
from lfmmi.metrics import WordErrorRate
from lfmmi.models.checkpoint import load_checkpoint


def table(path):
    return {key: " ".join(rest) for key, *rest in map(str.split, path.read_text().splitlines())}


def write_table(path, rows):
    path.write_text("".join(f"{key} {value}\n" for key, value in rows))


@torch.no_grad()
def prepare(args, folder):
    """Write the scores, a const FST, and a model whose transition id k is pdf k - 1."""
    system, audio = load_checkpoint(args.checkpoint), table(args.data / "wav.scp")
    extract = Extractor(system.features)
    keys = list(audio)[:: max(1, len(audio) // args.utterances)][: args.utterances]
    with matrix_writer(folder / "scores.ark") as write:
        for key in keys:
            features = torch.from_numpy(extract(*AudioFile(audio[key]).load()))
            outputs = system.model.infer(Batch.of_one(features))
            write(key, outputs.scores[0, : outputs.lengths[0]].numpy())
    graph = DecodingGraph.load(args.graph)
    with (folder / "HCLG.fst").open("wb") as file:
        write_const(graph.fst, file)
    write_table(folder / "graph_words.txt", ((w, n) for n, w in enumerate(["<eps>", *graph.words])))
    units = range(1, graph.num_classes // 2 + 1)
    (folder / "model").write_text(
        f"<TransitionModel> <Topology> <TopologyEntry> <ForPhones> {' '.join(map(str, units))} "
        "</ForPhones> <State> 0 <ForwardPdfClass> 0 <SelfLoopPdfClass> 1 <Transition> 1 0.5 "
        "<Transition> 0 0.5 </State> <State> 1 </State> </TopologyEntry> </Topology> "
        f"<Tuples> {len(units)} {' '.join(f'{u} 0 {2 * u - 2} {2 * u - 1}' for u in units)} "
        f"</Tuples> <LogProbs> [ 0 {'-0.693147 ' * 2 * len(units)}] </LogProbs> "
        "</TransitionModel>\n"
    )


def kaldi(args, folder, *command):
    """Run a tool, and return its CPU time, its peak memory and its log."""
    with (folder / "log").open("w+") as log:
        tool = [args.kaldi.resolve() / "bin" / command[0], *command[1:]]
        process = subprocess.Popen(tool, cwd=folder, stdout=subprocess.DEVNULL, stderr=log)
        peak = 0  # The child's own ru_maxrss would count this process, which it began as.
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            peak = peak_memory(process.pid) or peak
            time.sleep(0.05)
    if ended[1]:
        raise SystemExit((folder / "log").read_text())
    return ended[2].ru_utime + ended[2].ru_stime, peak, (folder / "log").read_text()


def peak_memory(pid):
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return found and 1024 * int(found[1])


def ours(args, folder, vocabulary):
    """In a process of its own: the CPU time, the memory that decoding adds, and the whole peak."""
    torch.set_num_threads(1)
    scores = read_matrices(folder / "scores.ark")
    settings = {name: getattr(args, name) for name in ("beam", "max_active", "lattice_beam")}
    loop = from_arcs([(0, 0, 1, 1, 0.0)], [0.0])  # Decoding it loads the compiled code.
    GraphDecoder(DecodingGraph(ArcTable.from_fst(loop), ["A"], 1, "kaldi")).lattice(
        torch.ones(1, 1)
    )
    with resident_peak(os.getpid()) as added:
        decoder = GraphDecoder(DecodingGraph.load(args.graph), **settings)
        start = time.process_time()
        lattices = ((key, decoder.lattice(matrix)) for key, matrix in scores.items())
        write_lattices(lattices, folder / "ours.ark", folder / "words.txt", vocabulary)
        seconds = time.process_time() - start
    return seconds, added.bytes, peak_memory(os.getpid())


def kaldis_reading(args, folder, archive, symbols, references):
    """The best words, the WER and the oracle's errors, by Kaldi's tools."""
    ids = table(folder / symbols)
    names = {index: word for word, index in ids.items()}
    kaldi(args, folder, "lattice-best-path", f"ark:{archive}", "ark,t:best.txt")
    best = {k: " ".join(map(names.get, v.split())) for k, v in table(folder / "best.txt").items()}
    numbered = (
        (key, " ".join(ids.get(word, str(len(ids))) for word in references[key].split()))
        for key in best
    )
    write_table(folder / "text.int", numbered)
    log = kaldi(args, folder, "lattice-oracle", f"ark:{archive}", "ark:text.int", "ark:/dev/null")[
        2
    ]
    errors, words = map(int, re.search(r"Overall %WER \S+ \[ (\d+) / (\d+)", log).groups())
    wer = float(WordErrorRate()(list(best.values()), [references[key] for key in best]))
    return best, f"{wer:.2f} | {100 * errors / words:.2f}", errors


def compare(args, folder):
    references, scores = table(args.data / "text"), read_matrices(folder / "scores.ark")
    vocabulary = [word for key in scores for word in references[key].split()]
    latgen = [
        *("latgen-faster-mapped", "--acoustic-scale=1", "--allow-partial", f"--beam={args.beam}"),
        *(f"--max-active={args.max_active}", f"--lattice-beam={args.lattice_beam}"),
        *("model", "HCLG.fst"),
    ]
    theirs, mine, loading = [], [], []
    for _ in range(args.turns):
        theirs.append(kaldi(args, folder, *latgen, "ark:scores.ark", "ark:kaldi.ark")[:2])
        with matrix_writer(folder / "frame.ark") as write:
            write("frame", next(iter(scores.values()))[:1])
        loading.append(kaldi(args, folder, *latgen, "ark:frame.ark", "ark:/dev/null")[0])
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            mine.append(pool.apply(ours, (args, folder, vocabulary)))
    (their_time, their_memory), (my_time, added, whole) = min(theirs), min(mine)
    their_time -= min(loading)
    their_rates = kaldis_reading(args, folder, "kaldi.ark", "graph_words.txt", references)[1]
    best, my_rates, errors = kaldis_reading(args, folder, "ours.ark", "words.txt", references)

    graph = DecodingGraph.load(args.graph)
    decoder = GraphDecoder(
        graph, beam=args.beam, max_active=args.max_active, lattice_beam=args.lattice_beam
    )
    lattices = dict(zip(scores, decoder.lattices(scores.values()), strict=True))
    same = sum(lattices[key].best().text == best[key] for key in scores)
    own_errors = sum(lattices[key].oracle_errors(references[key].split()) for key in scores)
    print(f"{graph}, {len(scores)} utterances, {sum(map(len, scores.values()))} frames")
    print("| Decoder | CPU time | Memory | WER % | Oracle WER % |\n|---|--:|--:|--:|--:|")
    print(f"| Kaldi | {their_time:.2f} s | {their_memory / 1e6:.0f} MB | {their_rates} |")
    print(f"| lfmmi | {my_time:.2f} s | {added / 1e6:.0f} MB | {my_rates} |")
    print(f"Speed: {their_time / my_time:.2f} times Kaldi's.")
    print(f"With Python, torch and numba, lfmmi's process holds {whole / 1e6:.0f} MB.")
    print(f"lattice-best-path gives our words for {same} of {len(scores)} utterances.")
    print(f"lattice-oracle counts {errors} errors in our lattices, and we count {own_errors}.")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("checkpoint", "graph", "data"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--kaldi", type=Path, required=True, metavar="PREFIX")
    parser.add_argument("--utterances", type=int, default=100)
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--beam", type=float, default=15.0)
    parser.add_argument("--max-active", type=int, default=2000)
    parser.add_argument("--lattice-beam", type=float, default=8.0)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the inputs for another run")
    args = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.keep or Path(temporary)
        folder.mkdir(exist_ok=True)
        if not (folder / "model").exists():
            prepare(args, folder)
        compare(args, folder)


if __name__ == "__main__":
    main()
