"""The WER and speed of each search, on AN4's test set and one core.

    python -m benchmarks.decoding --root AN4 --chain RUN --ctc RUN --transducer RUN

Each RUN is the folder of `experiment=an4_<model>`. Times are the least CPU time of a few passes.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch

import lfmmi
from lfmmi.audio.features import Extractor
from lfmmi.data.sources.load import load_corpus
from lfmmi.metrics import WordErrorRate
from lfmmi.models.checkpoint import load_checkpoint
from lfmmi.recognizer.searches import make_search

Result = TypeVar("Result")

SEARCHES: dict[str, dict[str, dict[str, Any]]] = {
    "chain": {"Graph": {}},
    "ctc": {"Greedy": {"method": "greedy"}, "Beam": {"method": "beam"}, "Graph": {}},
    "transducer": {
        "Greedy": {"method": "greedy"},
        "Beam": {},
        "Beam, no merging": {"merge": False},
        "Beam, final blank not forced": {"force_final_blank": False},
        "Beam, neither": {"merge": False, "force_final_blank": False},
    },
}


def timed(function: Callable[[Any], Result], items: list[Any]) -> tuple[list[Result], float]:
    times = []
    for _ in range(3):
        start = time.process_time()
        results = [function(item) for item in items]
        times.append(time.process_time() - start)
    return results, min(times)


@torch.no_grad()
def report(kind: str, checkpoint: Path, data: dict[str, Any], cache: Path) -> None:
    system = load_checkpoint(checkpoint)
    recordings = list(load_corpus(data, cache_dir=cache, splits=("test",)).tests["test"].audio)
    seconds = sum(len(samples) / rate for samples, rate in (audio.load() for audio in recordings))
    extract = Extractor(system.features)
    _, features = timed(lambda audio: extract(*audio.load()), recordings)
    batches = lfmmi.load(checkpoint).batches(data, cache_dir=cache)
    outputs, network = timed(system.model.infer, batches)
    references = [text for batch in batches for text in batch.texts]
    for name, settings in SEARCHES[kind].items():
        search = make_search(system, system.network, settings)
        decoded, searching = timed(search, outputs)
        hypotheses = [result.text for batch in decoded for result in batch]
        wer = WordErrorRate()(hypotheses, references)
        whole = features + network + searching
        print(
            f"| {kind} | {name} | {wer:.2f} | {searching / seconds:.3%} | {whole / seconds:.2%} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--root", help="AN4's folder; by default it is downloaded")
    for kind in SEARCHES:
        parser.add_argument(f"--{kind}", type=Path, metavar="RUN")
    args = parser.parse_args()
    torch.set_num_threads(1)
    print("| Model | Search | WER % | Search alone | Audio to words |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as cache:
        for kind in SEARCHES:
            if (run := getattr(args, kind)) is not None:
                report(kind, run / "final.ckpt", {"kind": "an4", "root": args.root}, Path(cache))


if __name__ == "__main__":
    main()
