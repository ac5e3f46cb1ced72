"""A job for each Python entry point. Each returns the call that is timed."""

from functools import partial

import numpy as np
import soundfile
import torch

import lfmmi
from benchmarks.losses import graphs
from benchmarks.suite import tensors
from benchmarks.suite.inputs import RATE
from lfmmi.audio.filterbank import Filterbank, FilterbankOptions
from lfmmi.audio.resampling import resample

_CHAIN_FRAMES, _PDFS = 150, 84
_JOINT_DIMS = 256

# Losses and graphs


def _chain_arguments(utterances):
    numerators = graphs.numerators(None, utterances, _CHAIN_FRAMES, _PDFS)
    scores = tensors.normal(utterances, _CHAIN_FRAMES, _PDFS)
    return scores, [_CHAIN_FRAMES] * utterances, numerators


def chain_loss(inputs, utterances):
    loss = lfmmi.ChainLoss(lfmmi.Denominator(graphs.denominator("den_mono", None)))
    arguments = _chain_arguments(utterances)
    loss(*arguments)  # The denominator is arranged once in a training.
    return lambda: loss(*arguments).loss.backward()


def ctc_loss(inputs, utterances):
    arguments = tensors.ctc_arguments(utterances)
    return lambda: lfmmi.ctc_loss(*arguments).backward()


def rnnt_loss(inputs, utterances):
    arguments = tensors.rnnt_arguments(utterances)
    return lambda: lfmmi.rnnt_loss(*arguments, blank=0).backward()


def pruned_transducer_loss(inputs, utterances):
    logits, targets, lengths, target_lengths = tensors.rnnt_arguments(utterances)
    _, frames, positions, classes = logits.shape
    encoded, predicted = (tensors.normal(utterances, n, _JOINT_DIMS) for n in (frames, positions))
    am, lm = (tensors.normal(utterances, n, classes) for n in (frames, positions))
    output = torch.nn.Linear(_JOINT_DIMS, classes)
    loss = partial(lfmmi.PrunedTransducerLoss(), am=am, lm=lm)
    arguments = encoded, predicted, lengths, targets, target_lengths
    return lambda: loss(*arguments, joiner=lambda a, b: output((a + b).tanh())).loss.backward()


def log_likelihood(inputs, utterances):
    arguments = _chain_arguments(utterances)
    return lambda: lfmmi.log_likelihood(*arguments).sum().backward()


def best_path(inputs, utterances):
    return partial(lfmmi.best_path, *_chain_arguments(utterances))


def ctc_graphs(inputs, utterances):
    return partial(lfmmi.ctc_graphs, tensors.targets(utterances, tensors.TOKENS).tolist())


def graph_batch(inputs, utterances):
    numerators = _chain_arguments(utterances)[2]
    return lambda: lfmmi.GraphBatch(numerators).packed


def read_graphs(inputs, count):
    path = inputs.graph_archive(count)
    return lambda: list(lfmmi.read_graphs(path).values())


# Recognition


def load(inputs, words):
    path, wav = inputs.checkpoint_with_lm(words), inputs.wav(0)
    lfmmi.load(path).transcribe(wav)  # It fills the user's cache.
    return lambda: lfmmi.load(path).load_search()


def _recognizer(inputs):
    recognizer = lfmmi.load(inputs.checkpoint)
    recognizer.load_search()
    return recognizer


def transcribe(inputs, utterances):
    return partial(_recognizer(inputs).transcribe, inputs.recording(utterances))


def stream(inputs, utterances):
    opened = _recognizer(inputs).stream(RATE)
    samples = soundfile.read(inputs.recording(utterances), dtype="float32")[0]

    def run():
        for start in range(0, len(samples), RATE // 5):
            opened.accept(samples[start : start + RATE // 5])
        opened.finish()

    return run


def align(inputs, utterances):
    text = inputs.transcript(utterances).read_text()
    return partial(_recognizer(inputs).align, inputs.recording(utterances), text)


def score(inputs, utterances):
    recognizer = _recognizer(inputs)
    pairs = list(zip(inputs.wavs(utterances), inputs.transcripts(utterances), strict=True))
    return lambda: [recognizer.score(*pair) for pair in pairs]


def _batches(inputs, recognizer, utterances):
    data = {"kind": "kaldi", "test": str(inputs.kaldi_directory(utterances))}
    return partial(recognizer.batches, data, cache_dir=inputs.empty_folder())


def batches(inputs, utterances):
    return _batches(inputs, _recognizer(inputs), utterances)


def total_objective(inputs, utterances):
    recognizer = _recognizer(inputs)
    made = _batches(inputs, recognizer, utterances)()
    return partial(lfmmi.models.total_objective, recognizer.model, made)


def features(inputs, seconds):
    return partial(
        Filterbank(RATE, 0.01, FilterbankOptions(80)), tensors.noise(seconds, RATE).numpy()
    )


def resampling(inputs, seconds):
    return partial(resample, tensors.noise(seconds, 44_100).numpy(), 44_100, RATE)


# Searches


def _ctc_search(search, inputs, utterances):
    scores = torch.from_numpy(np.load(inputs.ctc_scores(utterances)))
    return partial(search, scores, [scores.shape[1]] * utterances)


def ctc_greedy_search(inputs, utterances):
    return _ctc_search(lfmmi.decoding.ctc_greedy_search, inputs, utterances)


def ctc_beam_search(inputs, utterances):
    return _ctc_search(lfmmi.decoding.ctc_beam_search, inputs, utterances)


class _Scorer:
    """A transducer whose frames are CTC's scores. After a label, it prefers the blank to that."""

    def __init__(self):
        self._predictions = -20 * torch.eye(tensors.CLASSES)
        self._predictions[:, 0] = 6

    def initial_state(self, count, device):
        return (torch.zeros(count, 1),)

    def step(self, tokens, state):
        return self._predictions[tokens], state

    def join(self, encoded, prediction):
        return (encoded + prediction).log_softmax(1)


def transducer_greedy_search(inputs, utterances):
    search = partial(lfmmi.decoding.transducer_greedy_search, _Scorer())
    return _ctc_search(search, inputs, utterances)


def transducer_beam_search(inputs, utterances):
    search = partial(lfmmi.decoding.transducer_beam_search, _Scorer())
    return _ctc_search(search, inputs, utterances)


# Data and training


def _data_module(inputs, path):
    return partial(lfmmi.data.SpeechDataModule.from_data, path, cache_dir=inputs.empty_folder())


def lhotse_cuts(inputs, count):
    return _data_module(inputs, inputs.cuts(count))


def kaldi_directory(inputs, utterances):
    return _data_module(inputs, inputs.kaldi_directory(utterances))


def speech_module(inputs, utterances):
    data = _data_module(inputs, inputs.kaldi_directory(utterances + 2))()
    return partial(lfmmi.training.SpeechModule.for_data, data, lang={"lexicon": inputs.lexicon})


def scp_dataset(inputs, utterances):
    folder = inputs.stored_features(utterances)
    files = [folder / name for name in ("feats.scp", "num.scp", "utt2num_frames")]

    def read_all():
        dataset = lfmmi.data.ScpDataset(*files)
        for index in range(len(dataset)):
            dataset[index]

    return read_all


def length_sampler(inputs, utterances):
    lengths = np.random.default_rng(0).integers(150, 1700, utterances)
    return lambda: list(lfmmi.data.LengthSampler(lengths, max_frames=60_000))


def _build_lang(inputs, sentences):
    return lfmmi.lang.Lang.build(sentences, lfmmi.lang.LangConfig(lexicon=inputs.lexicon))


def lang_build(inputs, words):
    sentences = inputs.sentences(words)
    return lambda: _build_lang(inputs, sentences).denominator()


def lang_numerator(inputs, utterances):
    lang, texts = _recognizer(inputs).description.lang, inputs.transcripts(utterances)
    known = [text for text in texts if not lang.unknown_words(text)]
    return lambda: [lang.numerator(text) for text in known]


def estimate_lm(inputs, words):
    return partial(lfmmi.lang.estimate_lm, inputs.sentences(words), 3)


# Metrics


def word_error_rate(inputs, utterances):
    references, hypotheses = inputs.results(utterances)
    metric = lfmmi.metrics.WordErrorRate()
    return lambda: (metric.update(hypotheses, references), metric.compute())


def likelihood_metrics(inputs, count):
    log_probs, sizes = -torch.rand(32), torch.full((32,), 20)

    def run():
        for metric in (lfmmi.metrics.LogProb(), lfmmi.metrics.WordPerplexity()):
            for _ in range(count):
                metric.update(log_probs, sizes)
            metric.compute()

    return run
