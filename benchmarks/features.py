"""Time features and resampling beside Lhotse's, on one thread, and compare their values.

python benchmarks/features.py
"""

import time
import warnings
from functools import partial

import numpy as np
import torch
from lhotse.augmentation.torchaudio import get_or_create_resampler
from lhotse.features.kaldi.layers import Wav2LogFilterBank, Wav2MFCC

from lfmmi.audio.filterbank import Filterbank, FilterbankOptions, MfccOptions
from lfmmi.audio.resampling import resample

RATE = 16_000
SECONDS = (1, 10, 100)


def jobs():
    """Each job's name, its input rate, our function and Lhotse's."""
    warnings.filterwarnings("ignore", "__array_wrap__")
    for dims in (40, 80):
        ours = Filterbank(RATE, 0.01, FilterbankOptions(dims))
        yield f"fbank, {dims}", RATE, ours, Wav2LogFilterBank(num_filters=dims)
    ours = Filterbank(RATE, 0.01, MfccOptions(40, num_ceps=40))
    yield "mfcc, 40", RATE, ours, Wav2MFCC(num_filters=40, num_ceps=40)
    for rate in (8000, 44100, 48000, 17600):  # The last is speed perturbation by 1.1.
        ours = partial(resample, rate=rate, new_rate=RATE)
        yield f"from {rate} Hz", rate, ours, get_or_create_resampler(rate, RATE)


def median_seconds(calls, repeats):
    """Each call's CPU time. They take turns, so that a busy machine slows them alike."""
    times = np.zeros((repeats, len(calls)))
    for repeat in range(repeats):
        for index, call in enumerate(calls):
            start = time.thread_time()
            call()
            times[repeat, index] = time.thread_time() - start
    return np.median(times, 0)


def main():
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    print(f"{'':14} {'audio':>6} {'lfmmi':>10} {'Lhotse':>10} {'speed-up':>9} {'difference':>11}")
    for name, rate, ours, theirs in jobs():
        for seconds in SECONDS:
            noise = 1000 * np.random.default_rng(0).standard_normal(seconds * rate, np.float32)
            calls = partial(ours, noise), partial(theirs, torch.from_numpy(noise)[None])
            found, expected = calls[0](), calls[1]()[0].numpy()
            difference = np.abs(found - expected).max() / np.abs(expected).max()
            own, peer = median_seconds(calls, max(100 // seconds, 5))
            print(
                f"{name:14} {seconds:4} s {1000 * own:7.2f} ms {1000 * peer:7.2f} ms "
                f"{peer / own:9.1f} {difference:11.0e}"
            )


if __name__ == "__main__":
    main()
