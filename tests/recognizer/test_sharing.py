"""One Recognizer for several callers: threads with their own phrases, and forked processes."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lfmmi import InputError
from tests.recognizer.numpy_models import RATE, recognizer, say

FORKING = """
import multiprocessing, sys
import numpy as np, torch
import lfmmi

def answers(fresh):
    model = lfmmi.load(sys.argv[1]) if fresh else shared
    score = model.score(audio, "AB CA", sample_rate=16000)
    return model.transcribe(audio, sample_rate=16000).text, round(score)

torch.set_num_threads(2)
torch.ones(1 << 20).exp().sum()  # Start the threads that a fork leaves behind.
time = np.arange(15 * 16000) / 16000
audio = np.sin(time) ** 2 * np.sin(2000 * time)
shared = lfmmi.load(sys.argv[1])
expected = answers(False)
for fresh in (False, True):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(answers, [fresh]).get(60) == expected
assert torch.get_num_threads() == 2
"""


@pytest.mark.slow
def test_it_works_after_a_fork():
    checkpoint = Path(__file__).parents[1] / "fixtures/checkpoints/format-1/chain.ckpt"
    environment = os.environ | {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", FORKING, checkpoint], env=environment, check=True)


def test_threads_each_get_their_own_phrases_and_vocabulary():
    shared, audio = recognizer(method="graph"), say("CAB")
    calls = [{}, {"phrases": ["cab"]}, {"vocabulary": ("CAB",)}, {"vocabulary": ["CA", "B"]}]

    def heard(options):
        return shared.transcribe(audio, sample_rate=RATE, **options).text

    with ThreadPoolExecutor(4) as pool:
        texts = list(pool.map(heard, calls * 8))
    assert texts[0] != "CAB" and texts[1:4] == ["CAB", "CAB", "CA B"]
    assert texts == texts[:4] * 8


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("graph", {"phrases": "NEW YORK"}, "list of strings"),
        ("graph", {"vocabulary": [["NEW", "YORK"]]}, "list of strings"),
        ("greedy", {"phrases": ["AB"]}, "need graph decoding"),
    ],
)
def test_lists_that_cannot_be_used_are_refused(method, options, message):
    with pytest.raises(InputError, match=message):
        recognizer(method=method).transcribe(say("AB"), sample_rate=RATE, **options)
