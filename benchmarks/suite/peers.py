"""The same jobs, done by the usual other tools. Each imports its tool only when it is run."""

import sys
from functools import partial

from benchmarks.suite.inputs import RATE
from benchmarks.suite.measure import Command

_FIRST_LETTER = 0x4E00  # pyctcdecode decodes to text, so each class is one CJK character.

_JIWER = """
import jiwer, sys
ref, hyp = ([line.split(" ", 1)[1] for line in open(path)] for path in sys.argv[1:])
print(jiwer.wer(ref, hyp), jiwer.cer(ref, hyp))
"""
_KENLM = """
import kenlm, sys
model = kenlm.Model(sys.argv[1])
print(sum(model.score(line) for line in open(sys.argv[2])))
"""
_LHOTSE_VALIDATE = """
import lhotse, sys
lhotse.validate(lhotse.CutSet.from_file(sys.argv[1]).to_eager(), read_data=True)
"""
_LHOTSE_FEATURES = """
import lhotse, sys
lhotse.CutSet.from_file(sys.argv[1]).compute_and_store_features(lhotse.Fbank(), "features")
"""
_TORCH_EXPORT = """
import lfmmi, sys, torch
recognizer = lfmmi.load(sys.argv[1])
features = torch.zeros(1, 200, recognizer.description.features.dims)
torch.onnx.export(recognizer.model.encoder, (features, torch.tensor([200])), "encoder.onnx")
"""


def _python(program, *arguments):
    return Command([sys.executable, "-c", program, *arguments])


def jiwer(inputs, utterances):
    texts = inputs.scored_texts(utterances)
    return _python(_JIWER, texts / "ref", texts / "hyp")


def kenlm_perplexity(inputs, words):
    return _python(_KENLM, inputs.arpa(words), inputs.text(words // 10))


def lmplz(inputs, words):
    options = ["--order=3", "--memory=200M", "--discount_fallback", "--arpa=lm.arpa"]
    return Command(["lmplz", *options], stdin=inputs.text(words))


def arpa2fst(inputs, words):
    return Command(["arpa2fst", inputs.arpa(words), "G.fst"])


def lhotse_validate(inputs, utterances):
    return _python(_LHOTSE_VALIDATE, inputs.cuts(utterances))


def lhotse_stored_features(inputs, utterances):
    return _python(_LHOTSE_FEATURES, inputs.cuts(utterances))


def torch_export(inputs, _):
    return _python(_TORCH_EXPORT, inputs.checkpoint)


def torch_ctc_loss(inputs, utterances):
    import torch

    from benchmarks.suite import tensors

    arguments = tensors.ctc_arguments(utterances)
    return lambda: torch.nn.functional.ctc_loss(*arguments).backward()


def torchaudio_rnnt_loss(inputs, utterances):
    import torchaudio

    from benchmarks.suite import tensors

    arguments = tensors.rnnt_arguments(utterances)
    return lambda: torchaudio.functional.rnnt_loss(*arguments, blank=0).backward()


def kaldi_read_graphs(inputs, count):
    import kaldifst

    path = inputs.graph_archive(count)
    return lambda: [fst.num_states for _, fst in kaldifst.SequentialVectorFstReader(f"ark:{path}")]


def lhotse_features(inputs, seconds):
    from lhotse.features.kaldi.layers import Wav2LogFilterBank

    from benchmarks.suite import tensors

    return partial(Wav2LogFilterBank(num_filters=80), tensors.noise(seconds, RATE)[None])


def lhotse_resampling(inputs, seconds):
    from lhotse.augmentation.torchaudio import get_or_create_resampler

    from benchmarks.suite import tensors

    return partial(get_or_create_resampler(44_100, RATE), tensors.noise(seconds, 44_100)[None])


def pyctcdecode(inputs, utterances):
    import numpy as np
    from pyctcdecode import build_ctcdecoder

    scores = np.load(inputs.ctc_scores(utterances))
    decoder = build_ctcdecoder(["", *(chr(_FIRST_LETTER + n) for n in range(1, scores.shape[2]))])
    return lambda: [decoder.decode_beams(row, beam_width=8) for row in scores]


def lhotse_cuts(inputs, count):
    from lhotse import CutSet

    path = inputs.cuts(count)
    return lambda: CutSet.from_file(path).to_eager()


def kaldi_read_examples(inputs, utterances):
    import kaldi_native_io
    import kaldifst

    folder = inputs.stored_features(utterances)

    def read_all():
        features = kaldi_native_io.SequentialFloatMatrixReader(f"scp:{folder / 'feats.scp'}")
        graphs = kaldifst.SequentialVectorFstReader(f"scp:{folder / 'num.scp'}")
        for _ in zip(features, graphs, strict=True):
            pass

    return read_all


def torchmetrics_word_error_rate(inputs, utterances):
    from torchmetrics.text import WordErrorRate

    references, hypotheses = inputs.results(utterances)
    metric = WordErrorRate()
    return lambda: (metric.update(hypotheses, references), metric.compute())
