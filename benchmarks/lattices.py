"""The search with its LM applied on the fly, beside a static graph and Kaldi's decoder.

    python -m benchmarks.lattices CHECKPOINT DATA LM STATIC [--kaldi PREFIX] [--every 10]

CHECKPOINT is a chain model, and DATA a Kaldi data directory with a file for each utterance. STATIC
is a graph with the same LM compiled in, as `lfmmi graph` of version 0.1 stores one. Kaldi's
latgen-faster-mapped gets that graph too. All read the same scores on one thread, with the default
beams. Times are CPU seconds. They include determinising the lattices, and not loading.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import torch

from lfmmi.audio.features import Extractor
from lfmmi.audio.reading import AudioFile
from lfmmi.batch import Batch
from lfmmi.decoding.graph.builder import cached_decoding_graph
from lfmmi.decoding.graph.decoder import GraphDecoder
from lfmmi.decoding.graph.store import DecodingGraph
from lfmmi.files.matrix import matrix_writer
from lfmmi.graphs.openfst_binary import write_const
from lfmmi.lm.load import read_word_lm
from lfmmi.metrics.edits import Errors
from lfmmi.models.checkpoint import load_checkpoint


def table(path):
    return {key: rest for key, *rest in map(str.split, path.read_text().splitlines())}


@torch.no_grad()
def network_scores(system, path):
    features = torch.from_numpy(Extractor(system.features)(*AudioFile(path).load()))
    outputs = system.model.infer(Batch.of_one(features))
    return outputs.scores[0, : outputs.lengths[0]].numpy()


def decode_by_turns(decoders, scores, references):
    """Each decoder's time, words and oracle errors. Turns share a busy machine's noise evenly."""
    results = {name: {"seconds": 0.0, "words": {}, "oracle": 0} for name in decoders}
    for decoder in decoders.values():
        decoder.lattice(next(iter(scores.values())))  # It loads the compiled code.
    for key, matrix in scores.items():
        for name, decoder in decoders.items():
            start = time.process_time()
            lattice = decoder.lattice(matrix)
            results[name]["seconds"] += time.process_time() - start
            results[name]["words"][key] = lattice.best().words
            results[name]["oracle"] += lattice.oracle_errors(references[key])
    return results


def write_kaldi_inputs(folder, graph, scores):
    """The scores, one frame of them, a const FST, and a model whose transition id k is pdf k-1."""
    with matrix_writer(folder / "scores.ark") as write:
        for key, matrix in scores.items():
            write(key, matrix)
    with matrix_writer(folder / "frame.ark") as write:
        write("frame", matrix[:1])
    with (folder / "HCLG.fst").open("wb") as file:
        write_const(graph.fst, file)
    units = range(1, graph.num_classes // 2 + 1)
    (folder / "model").write_text(
        f"<TransitionModel> <Topology> <TopologyEntry> <ForPhones> {' '.join(map(str, units))} "
        "</ForPhones> <State> 0 <ForwardPdfClass> 0 <SelfLoopPdfClass> 1 <Transition> 1 0.5 "
        "<Transition> 0 0.5 </State> <State> 1 </State> </TopologyEntry> </Topology> "
        f"<Tuples> {len(units)} {' '.join(f'{u} 0 {2 * u - 2} {2 * u - 1}' for u in units)} "
        f"</Tuples> <LogProbs> [ 0 {'-0.693147 ' * 2 * len(units)}] </LogProbs> "
        "</TransitionModel>\n"
    )


def decode_with_kaldi(prefix, decoder, scores):
    def seconds_for(folder, archive):
        command = [
            prefix.resolve() / "bin/latgen-faster-mapped",
            "--acoustic-scale=1",
            "--allow-partial",
            f"--beam={decoder.beam}",
            f"--max-active={decoder.max_active}",
            f"--lattice-beam={decoder.lattice_beam}",
            *["model", "HCLG.fst", f"ark:{archive}", "ark:lat.ark", "ark,t:best.txt"],
        ]
        with (folder / "log").open("w") as log:
            _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stderr=log).pid, 0)
        if status:
            raise SystemExit((folder / "log").read_text())
        return usage.ru_utime + usage.ru_stime

    with tempfile.TemporaryDirectory() as name:
        folder, names = Path(name), decoder.graph.words
        write_kaldi_inputs(folder, decoder.graph, scores)
        loading = seconds_for(folder, "frame.ark")
        seconds = seconds_for(folder, "scores.ark") - loading
        best = table(folder / "best.txt")
    words = {key: [names[int(label) - 1] for label in labels] for key, labels in best.items()}
    return {"seconds": seconds, "words": words}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("checkpoint", "data", "lm", "static"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--kaldi", type=Path, metavar="PREFIX")
    parser.add_argument("--every", type=int, default=1, help="take every so many utterances")
    args = parser.parse_args()
    torch.set_num_threads(1)
    system, references = load_checkpoint(args.checkpoint), table(args.data / "text")
    audio = list(table(args.data / "wav.scp").items())[:: args.every]
    scores = {key: network_scores(system, path) for key, (path,) in audio}
    decoders = {
        "lfmmi": GraphDecoder(cached_decoding_graph(system.lang, read_word_lm(args.lm))),
        "Static graph": GraphDecoder(DecodingGraph.load(args.static)),
    }
    results = decode_by_turns(decoders, scores, references)
    if args.kaldi:
        results["Kaldi"] = decode_with_kaldi(args.kaldi, decoders["Static graph"], scores)

    num_words = sum(len(references[key]) for key in scores)
    duration = sum(map(len, scores.values())) * system.frame_seconds
    print(f"{len(scores)} utterances, {num_words} words, {duration:.0f} s")
    print("| Decoder | CPU seconds | Over ours | WER % | Oracle WER % |\n|---|--:|--:|--:|--:|")
    for name, result in results.items():
        words, seconds = result["words"], result["seconds"]
        errors = sum((Errors.between(references[key], words[key]) for key in scores), Errors())
        oracle = f"{100 * result['oracle'] / num_words:.2f}" if "oracle" in result else ""
        ratio = seconds / results["lfmmi"]["seconds"]
        print(f"| {name} | {seconds:.1f} | {ratio:.2f} | {errors.rate:.2f} | {oracle} |")


if __name__ == "__main__":
    main()
