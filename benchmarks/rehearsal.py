"""Rehearse the start of a LibriSpeech run on two CPU ranks, on a synthetic corpus with its counts.

    python -m benchmarks.rehearsal [--scale 0.02] [--gpu-speed FRAMES_PER_SECOND]

There are 281,000 Lhotse cuts of 12 s on average, a lexicon of 200,000 words, and a trigram over all
of them. The cuts share 50 recordings of noise with their stored features, and 2,000 sentences, each
of whose numerators is compiled once and written many times. That makes `lfmmi prepare` quicker than
on real data, but its caches have their full size, about 3.4 GB. The start that follows is plain
`lfmmi train` with the LibriSpeech recipe's graphs, and a small network.

The exit status is 1 if that start takes over 60 s, or 3 GB, in a rank.
"""

import argparse
import gzip
import json
import math
import os
import pickle
import resource
import socket
import subprocess
import sys
import tempfile
import time
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks import synthetic

UTTERANCES, WORDS, LM_SENTENCES = 281_000, 200_000, 25_000
RECORDINGS, SENTENCES, RATE, DIMS, WORDS_PER_SECOND = 50, 2000, 16_000, 80, 2.7
SECONDS, GIGABYTES = 60, 3
LOADED = 150  # Utterances that the loaders are timed on.


def write_corpus(root, scale):
    import soundfile

    random = np.random.default_rng(0)
    words = synthetic.write_lexicon(root / "lexicon.txt", int(WORDS * scale))
    lm_text = synthetic.sentences(words, np.full(int(LM_SENTENCES * scale), 30), seed=1)
    lm_text += [" ".join(words[first : first + 30]) for first in range(0, len(words), 30)]
    (root / "lm.txt").write_text("\n".join(lm_text))
    # As in LibriSpeech, most last 10 to 17 s, and a few are short.
    frames = (1700 - 1500 * np.linspace(0, 1, RECORDINGS) ** 2.3).astype(int).tolist()
    for number, count in enumerate(frames):
        soundfile.write(root / f"{number}.flac", random.normal(0, 0.02, count * RATE // 100), RATE)
        np.save(root / f"{number}.npy", random.normal(size=(count, DIMS)).astype(np.float32))
    sizes = np.resize(np.multiply(frames, WORDS_PER_SECOND / 100), SENTENCES).astype(int)
    texts = synthetic.sentences(words, sizes)

    @cache
    def line(sentence):
        number = sentence % RECORDINGS
        span = {"start": 0, "duration": frames[number] / 100}
        source = {"type": "file", "channels": [0], "source": f"{root}/{number}.flac"}
        recording = {"id": "KEY", "sources": [source], "sampling_rate": RATE}
        recording |= {"num_samples": frames[number] * RATE // 100, "duration": span["duration"]}
        features = {"type": "kaldi-fbank", "num_frames": frames[number], "num_features": DIMS}
        features |= {"frame_shift": 0.01, "sampling_rate": RATE, **span, "channels": 0}
        features |= {"storage_type": "numpy_files", "storage_path": str(root)}
        said = {"id": "KEY", "recording_id": "KEY", **span, "channel": 0, "speaker": "SPEAKER"}
        cut = {"id": "KEY", **span, "channel": 0, "type": "MonoCut", "recording": recording}
        cut["features"] = features | {"storage_key": f"{number}.npy"}
        return json.dumps(cut | {"supervisions": [said | {"text": texts[sentence]}]})

    counts = {"train": int(UTTERANCES * scale), "val": int(2700 * scale), "few": LOADED}
    for name, count in counts.items():
        with gzip.open(root / f"{name}.jsonl.gz", "wt", compresslevel=1) as file:
            for row in range(count):
                cut = line(row % SENTENCES).replace("SPEAKER", str(row // 120))
                print(cut.replace("KEY", f"{name}-{row:06}"), file=file)


def settings(root):
    return [
        "data=lhotse",
        f"data.train={root}/train.jsonl.gz",
        f"data.val={root}/val.jsonl.gz",
        f"lang.lexicon={root}/lexicon.txt",
        "lang.context=biphone",
        f"decode.lm={root}/lm.txt",
        "features.kind=stored",
        "loader.max_frames=2000",
        "loader.prepare_jobs=1",
        "model.encoder.dim=64",
        "model.encoder.channels=4",
        f"run_dir={root}/run",
        "trainer=ddp",
        "trainer.accelerator=cpu",
        "trainer.enable_progress_bar=false",
    ]


def usage():
    """The seconds since this process was launched, and its peak gigabytes."""
    seconds = time.time() - float(os.environ["LAUNCHED_AT"])
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def prepare(root):
    from lfmmi.cli import prepare
    from lfmmi.data import supervision
    from lfmmi.data.sources.lhotse import manifests

    known, compile_row, reading, read = {}, supervision._compile_row, [], manifests.read_manifests

    def once(texts, *arguments):
        if (text := texts[arguments[-1]]) not in known:
            known[text] = compile_row(texts, *arguments)
        return known[text]

    def timed(*arguments, **options):
        began = time.perf_counter()
        split = read(*arguments, **options)
        reading.append(time.perf_counter() - began)
        return split

    supervision._compile_row, manifests.read_manifests = once, timed
    if prepare.main(settings(root)):
        raise SystemExit(1)
    return *usage(), sum(reading)


def start(root):
    """One rank, up to the end of its first update."""
    import torch

    from lfmmi.cli import train
    from lfmmi.training import SpeechModule

    def stop(*_):
        print(json.dumps(usage()), flush=True)
        torch.distributed.barrier()
        os._exit(0)

    SpeechModule.on_train_batch_end = stop
    raise SystemExit(train.main(settings(root)) or 1)


def loaders(root):
    """The frames that one worker makes in a second of CPU time, as it would for a GPU."""
    from lfmmi.data import SpeechDataModule
    from lfmmi.data.model_inputs import ModelInputs
    from lfmmi.kernels.triton import prepare
    from lfmmi.lang import Lang
    from lfmmi.training.state_cache import read_entry

    (stored,) = root.glob("run/cache/lang/lang-*.pt")
    lang, speeds = Lang.from_state_dict(read_entry(stored)["state"]), {}
    kinds = {"stored": ("stored", False), "cached": ("fbank", False), "on the fly": ("fbank", True)}
    for name, (kind, on_the_fly) in kinds.items():
        data = SpeechDataModule.from_data(
            root / "few.jsonl.gz",
            cache_dir=root / "run/cache",
            features={"kind": kind, "dims": DIMS},
            loader={"max_frames": 40_000, "on_the_fly": on_the_fly, "prepare_jobs": 1},
            val_fraction=0,
        )
        data.bind(ModelInputs(data.features, lang=lang))
        batches = iter(data.train_dataloader())
        next(batches)
        frames, began = 0, time.process_time()
        for batch in islice(batches, 4):
            prepare(batch.numerators)
            pickle.dumps(batch)
            frames += int(batch.lengths.sum())
        speeds[name] = frames / (time.process_time() - began)
    return speeds


def in_processes(stage, root, environments=({},)):
    """Return what the stage gives in each."""
    command = [sys.executable, "-m", "benchmarks.rehearsal", "--stage", stage, "--folder", root]
    common = os.environ | {"LAUNCHED_AT": str(time.time())}
    processes = [
        subprocess.Popen(command, env=common | variables, stdout=subprocess.PIPE, text=True)
        for variables in environments
    ]
    try:
        outputs = [process.communicate()[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    if any(process.returncode for process in processes):
        raise SystemExit(f"The stage `{stage}` failed.")
    return [json.loads(output.splitlines()[-1]) for output in outputs]


def two_ranks():
    """As torchrun starts them."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    common |= {"TORCHELASTIC_RUN_ID": "rehearsal", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    return [common | {"RANK": rank, "LOCAL_RANK": rank, "OMP_NUM_THREADS": "1"} for rank in "01"]


def rehearse(root, scale):
    if not (root / "few.jsonl.gz").exists():
        write_corpus(root, scale)
    print("| Stage | Time | Peak memory |\n|---|--:|--:|")
    ((seconds, gigabytes, reading),) = in_processes("prepare", root)
    print(f"| `lfmmi prepare` | {seconds:.0f} s | {gigabytes:.1f} GB |")
    print(f"| Of that, reading the manifests | {reading:.0f} s | |", flush=True)
    ranks = in_processes("start", root, two_ranks())
    for rank, (seconds, gigabytes) in enumerate(ranks):
        print(f"| Rank {rank}, to its first update | {seconds:.0f} s | {gigabytes:.1f} GB |")
    sys.stdout.flush()
    return all(seconds <= SECONDS and gigabytes <= GIGABYTES for seconds, gigabytes in ranks)


def count_workers(root, gpu_speed):
    print(f"\n| Features | Frames a second | Workers for {gpu_speed:,} |\n|---|--:|--:|")
    for name, speed in in_processes("loaders", root)[0].items():
        print(f"| {name.capitalize()} | {speed:,.0f} | {math.ceil(gpu_speed / speed)} |")


def main():
    stages = {stage.__name__: stage for stage in (prepare, start, loaders)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--scale", type=float, default=1.0, help="a share of LibriSpeech's counts")
    add("--gpu-speed", type=int, default=500_000, help="frames a second, from benchmarks.gpu_step")
    add("--folder", type=Path, help="keep the corpus and the caches here")
    add("--no-loaders", action="store_true", help="their speed does not depend on the scale")
    add("--stage", choices=stages, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.stage:
        return print(json.dumps(stages[args.stage](args.folder)))
    with tempfile.TemporaryDirectory() as temporary:
        (root := (args.folder or Path(temporary)).absolute()).mkdir(parents=True, exist_ok=True)
        met = rehearse(root, args.scale)
        if not args.no_loaders:
            count_workers(root, args.gpu_speed)
    return int(not met)


if __name__ == "__main__":
    raise SystemExit(main())
