"""Running an export in the real sherpa-onnx. `audio` is a list of samples with their rates."""

import os

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It has its own copy of ONNX Runtime.
BATCH = 8


def offline_words(folder, features, audio):
    from sherpa_onnx import OfflineRecognizer

    recognizer = OfflineRecognizer.from_zipformer_ctc(**_options(folder, "model.onnx", features))
    results = []
    for first in range(0, len(audio), BATCH):
        streams = _streams(recognizer, audio[first : first + BATCH])
        recognizer.decode_streams(streams)
        results += [stream.result for stream in streams]
    return _words(folder, results)


def streamed_words(folder, features, audio):
    from sherpa_onnx import OnlineRecognizer

    options = _options(folder, "streaming.onnx", features)
    recognizer = OnlineRecognizer.from_zipformer2_ctc(**options)
    # It decodes only whole windows, so a second of silence follows the audio.
    padded = [(np.pad(samples, (0, rate)), rate) for samples, rate in audio]
    results = []
    for first in range(0, len(audio), BATCH):
        streams = _streams(recognizer, padded[first : first + BATCH])
        for stream in streams:
            stream.input_finished()
        while ready := [stream for stream in streams if recognizer.is_ready(stream)]:
            recognizer.decode_streams(ready)
        results += map(recognizer.get_result_all, streams)
    return _words(folder, results)


def _options(folder, model, features):
    graph = folder / "graph.fst"
    return {
        "model": str(folder / model),
        "tokens": str(folder / "tokens.txt"),
        "ctc_graph": str(graph) if graph.exists() else "",
        "sample_rate": features.sample_rate,
        "feature_dim": features.dims,
        "num_threads": 1,
    }


def _streams(recognizer, audio):
    streams = [recognizer.create_stream() for _ in audio]
    for stream, (samples, rate) in zip(streams, audio, strict=True):
        stream.accept_waveform(rate, samples)
    return streams


def _words(folder, results):
    if not (folder / "words.txt").exists():
        return [result.text.split() for result in results]
    words = [line.split()[0] for line in (folder / "words.txt").read_text("utf-8").splitlines()]
    return [[words[label] for label in result.words] for result in results]
