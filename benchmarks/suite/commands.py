"""A job for each command. Each is timed from a new process."""

import json
import os
import re
import signal
import sys
import time
import wave
from functools import partial

from benchmarks.suite.inputs import RATE
from benchmarks.suite.measure import Command

TWO_MINUTES = 10  # Utterances of LibriSpeech.
_PIECE_SAMPLES = RATE // 5


def lfmmi(*arguments, **options):
    return Command([sys.executable, "-m", "lfmmi", *arguments], **options)


def _training_data(inputs, utterances):
    directory = inputs.kaldi_directory(utterances)
    return ["data=kaldi", f"data.train={directory}", f"lang.lexicon={inputs.lexicon}"]


def train(inputs, utterances):
    held_out = inputs.kaldi_directory(2)
    sets = [f"data.val={held_out}", f"data.test={held_out}"]
    return lfmmi("train", *_training_data(inputs, utterances), *sets, "trainer.max_epochs=1")


def check(inputs, utterances):
    return lfmmi("check", *_training_data(inputs, utterances))


def prepare(inputs, utterances):
    return lfmmi("prepare", *_training_data(inputs, utterances))


def evaluate(inputs, utterances):
    data = ["data=kaldi", f"data.test={inputs.kaldi_directory(utterances)}"]
    return lfmmi("evaluate", f"checkpoint={inputs.checkpoint}", *data, cache=inputs.warm_cache())


def combine(inputs, utterances):
    checkpoints = f"checkpoints=[{inputs.checkpoint},{inputs.checkpoint}]"
    data = ["data=kaldi", f"data.train={inputs.kaldi_directory(utterances)}"]
    held_out = f"data.val={inputs.kaldi_directory(2)}"
    return lfmmi("combine", checkpoints, *data, held_out, "out=combined.ckpt")


def transcribe(inputs, utterances):
    wavs = inputs.wavs(utterances)
    return lfmmi("transcribe", inputs.checkpoint, *wavs, cache=inputs.warm_cache())


def transcribe_exported(inputs, utterances):
    wavs = inputs.wavs(utterances)
    return lfmmi("transcribe", inputs.exported(), *wavs, cache=inputs.warm_cache())


def transcribe_stream(inputs, utterances):
    options = {"stdin": inputs.recording(utterances), "cache": inputs.warm_cache()}
    return lfmmi("transcribe", inputs.exported(), "-", "--stream", **options)


def serve(inputs, utterances):
    client = partial(_send_and_stop, inputs.recording(utterances))
    return lfmmi("serve", inputs.exported(), "--port=0", cache=inputs.warm_cache(), client=client)


def _send_and_stop(recording, server, log):
    """Stream a recording to the server over loopback, as fast as it answers."""
    from websockets.sync.client import connect

    while not (listening := re.search(r"Listening on (ws://[^,]+),", log.read_text())):
        if os.waitid(os.P_PID, server.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            return
        time.sleep(0.2)
    try:
        with connect(listening[1], proxy=None) as websocket, wave.open(str(recording)) as audio:
            websocket.send(json.dumps({"config": {"sample_rate": RATE}}))
            while piece := audio.readframes(_PIECE_SAMPLES):
                websocket.send(piece)
                websocket.recv()
            websocket.send('{"eof" : 1}')
            websocket.recv()
    finally:
        os.kill(server.pid, signal.SIGTERM)


def _align(inputs, utterances, text):
    audio = inputs.recording(utterances)
    return lfmmi("align", f"checkpoint={inputs.checkpoint}", f"audio={audio}", f"text_file={text}")


def align(inputs, utterances):
    return _align(inputs, utterances, inputs.transcript(utterances))


def align_long_text(inputs, words):
    return _align(inputs, TWO_MINUTES, inputs.book(words, TWO_MINUTES))


def align_numbers(inputs, count):
    return _align(inputs, 1, inputs.hyphenated_numbers(count))


def export(inputs, words):
    return lfmmi("export", inputs.checkpoint, "exported", f"--lm={inputs.arpa(words)}")


def info(inputs, words):
    return lfmmi("info", inputs.checkpoint_with_lm(words))


def graph(inputs, words):
    return lfmmi("graph", inputs.checkpoint, "lm.graph", f"--lm={inputs.arpa(words)}")


def lm(inputs, words):
    return lfmmi("lm", inputs.text(words), "--out=lm.arpa")


def g2p(inputs, entries):
    return lfmmi("g2p", inputs.part_of_lexicon(entries), inputs.new_words(max(1, entries // 30)))


def score(inputs, utterances):
    texts = inputs.scored_texts(utterances)
    return lfmmi("score", f"--ref={texts / 'ref'}", f"--hyp={texts / 'hyp'}")


def score_records(inputs, utterances):
    return lfmmi("score", inputs.records(utterances), "--out=scored")


def perplexity(inputs, words):
    return lfmmi("perplexity", f"--arpa={inputs.arpa(words)}", f"--text={inputs.text(words // 10)}")


def perplexity_records(inputs, utterances):
    return lfmmi("perplexity", f"--records={inputs.records(utterances)}")


def doctor(inputs, _):
    return lfmmi("doctor")


def usage(inputs, _):
    return lfmmi("train", "--help")
