"""Hold real-time streams against `lfmmi serve` on loopback, and time every reply.

    python -m benchmarks.server MODEL DATA [--streams 40] [--seconds 300] [--decode lm=FILE]

DATA is a LibriSpeech folder, or a Kaldi directory whose wav.scp names files. Utterances are joined,
with a pause after each, into a few different recordings, which the streams share. Each recording is
first sent alone, at full speed, and every stream must then get the same words and times.

A stream sends a piece when its audio would have been spoken, whether or not replies have come. A
reply's delay counts from that moment, so a late client counts too. The goal is 40 streams for five
minutes on two cores, the clients included, with 99% of replies within 300 ms.
"""

import argparse
import asyncio
import json
import random
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from websockets.asyncio.client import connect

from lfmmi.audio.folders import recordings_under
from lfmmi.audio.recording import Recording
from lfmmi.audio.resampling import resample

RATE = 16_000
PAUSE_SECONDS = 0.5
DEADLINE = 0.3


def audio_paths(data):
    if (data / "wav.scp").exists():
        lines = (data / "wav.scp").read_text().splitlines()
        return [line.split(maxsplit=1)[1].strip() for line in lines if line.strip()]
    return recordings_under(str(data))


def make_recording(paths, seconds, rng):
    """PCM bytes of random utterances."""
    parts, length = [], round(seconds * RATE)
    while sum(map(len, parts)) < length:
        recording = Recording(rng.choice(paths), None, None)
        samples = resample(recording.samples(), recording.rate, RATE)
        parts += [samples, np.zeros(round(PAUSE_SECONDS * RATE), np.float32)]
    return (np.concatenate(parts)[:length].clip(-1, 1) * 32767).astype("<i2").tobytes()


@contextmanager
def running_server(model, flags):
    command = [sys.executable, "-m", "lfmmi", "serve", model, "--port=0", *flags]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                if listening := re.match(r"Listening on (ws://[^,]+)", line):
                    break
                print(line, end="", file=sys.stderr)
            else:
                raise SystemExit("The server did not start.")
            pipes = process.stderr, sys.stderr
            threading.Thread(target=shutil.copyfileobj, args=pipes, daemon=True).start()
            yield process, listening[1]
        finally:
            if process.poll() is None:
                process.terminate()


async def run_stream(url, audio, piece_seconds, start=None):
    """Return the timed words and each reply's delay. With no `start`, it runs at full speed."""
    size = 2 * round(piece_seconds * RATE)
    offsets = range(0, len(audio), size)
    words, delays = [], []

    def due(index):  # The eof follows the last piece at once.
        return (start or 0) + piece_seconds * min(index + 1, len(offsets))

    async def send(websocket):
        await websocket.send(json.dumps({"config": {"sample_rate": RATE}}))
        for index, offset in enumerate(offsets):
            await asyncio.sleep(due(index) - time.monotonic() if start else 0)
            await websocket.send(audio[offset : offset + size])
        await websocket.send('{"eof" : 1}')

    async def receive(websocket):
        async for reply in websocket:
            delays.append(time.monotonic() - due(len(delays)))
            if not reply.startswith('{"partial"'):
                result = json.loads(reply).get("result", [])
                words.extend((word["word"], word["start"], word["end"]) for word in result)

    async with connect(url, proxy=None, compression=None, ping_interval=None) as websocket:
        await asyncio.gather(send(websocket), receive(websocket))
    assert len(delays) == len(offsets) + 1, "Each message must get one reply."
    return words, delays


def cpu_seconds(process):
    times = process.cpu_times()
    return times.user + times.system


async def watch_memory(process, megabytes):
    while True:
        megabytes.append(process.memory_info().rss / 2**20)
        await asyncio.sleep(1)


async def measure(server, url, recordings, args):
    """Print the table, and return whether every stream's words were right."""
    before = cpu_seconds(server)
    alone = [(await run_stream(url, audio, args.piece))[0] for audio in recordings]
    cpu_alone = (cpu_seconds(server) - before) / (len(recordings) * args.seconds)

    # The starts are spread out, so that streams with the same audio do not end sentences together.
    rng, spread = random.Random(1), min(5, args.seconds / 10)
    start, memory = time.monotonic() + 1, []
    streams = [
        run_stream(
            url, recordings[index % len(recordings)], args.piece, start + rng.uniform(0, spread)
        )
        for index in range(args.streams)
    ]
    watcher = asyncio.create_task(watch_memory(server, memory))
    server_before, clients_before = cpu_seconds(server), time.process_time()
    results = await asyncio.gather(*streams)
    server_cpu = cpu_seconds(server) - server_before
    clients_cpu = time.process_time() - clients_before
    elapsed = time.monotonic() - start
    watcher.cancel()

    same = sum(words == alone[index % len(alone)] for index, (words, _) in enumerate(results))
    delays = np.concatenate([delays for _, delays in results])
    percentiles = 1000 * np.percentile(delays, [50, 90, 99, 100])
    audio_seconds = args.streams * args.seconds
    rows = {
        "Streams": f"{args.streams} of {args.seconds:g} s, in pieces of {args.piece * 1000:g} ms",
        "Streams with the words that they get alone": f"{same} of {args.streams}",
        "Words, in all": sum(len(words) for words, _ in results),
        "Replies within 300 ms": f"{np.mean(delays <= DEADLINE):.2%} of {len(delays)}",
        "Delay: median, 90%, 99%, longest": ", ".join(f"{ms:.0f}" for ms in percentiles) + " ms",
        "The server's CPU time, as a share of the audio": (
            f"{server_cpu / audio_seconds:.2%}; for a stream alone, {cpu_alone:.2%}"
        ),
        "Cores used": (
            f"{server_cpu / elapsed:.2f} by the server, {clients_cpu / elapsed:.2f} by the clients"
        ),
        "The server's memory: start, middle, peak": (
            f"{memory[0]:.0f}, {memory[len(memory) // 2]:.0f}, {max(memory):.0f} MB"
        ),
    }
    print("| Measure | Result |\n|---|---|")
    for name, value in rows.items():
        print(f"| {name} | {value} |")
    return same == args.streams


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--streams", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--piece", type=float, default=0.2, help="a message's seconds of audio")
    parser.add_argument("--recordings", type=int, default=5, help="how many differ")
    parser.add_argument("--threads", type=int, help="the server's")
    parser.add_argument("--decode", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    paths, rng = audio_paths(args.data), random.Random(0)
    if not paths:
        raise SystemExit(f"{args.data}: holds no audio.")
    count = min(args.recordings, args.streams)
    recordings = [make_recording(paths, args.seconds, rng) for _ in range(count)]
    flags = [f"--max-connections={args.streams + 1}"]
    flags += [f"--decode={setting}" for setting in args.decode]
    if args.threads:
        flags.append(f"--threads={args.threads}")
    with running_server(args.model, flags) as (server, url):
        all_same = asyncio.run(measure(server, url, recordings, args))
    sys.exit(0 if all_same else "Some streams' words differ from those of their audio alone.")


if __name__ == "__main__":
    main()
