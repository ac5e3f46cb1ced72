"""What is timed, at which size, and beside what."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks.suite import commands, peers


@dataclass(frozen=True)
class Peer:
    """It is installed if a Python can import `module`, or if `program` is on the path."""

    name: str
    job: Callable
    module: str | None = None
    program: str | None = None


@dataclass(frozen=True)
class Row:
    """A job, and the size of its small input, in `unit`. That is None if it takes no input.

    Attributes:
        needs: the largest library that a command cannot do without.
    """

    job: Callable
    size: int | None
    unit: str
    needs: str | None = None
    peer: Peer | None = None


def _call_job(name, inputs, size):
    """Only the workers import `calls`, which loads torch."""
    return pkgutil.resolve_name(f"benchmarks.suite.calls:{name}")(inputs, size)


def _call(name, size, unit, peer=None):
    return Row(partial(_call_job, name), size, unit, peer=peer)


_LM_WORDS = "words behind the LM"
_VALIDATE = Peer("Lhotse's `validate`", peers.lhotse_validate, "lhotse")
_STORE = Peer("Lhotse, features alone", peers.lhotse_stored_features, "lhotse")
_EXPORT = Peer("`torch.onnx.export`, the encoder alone", peers.torch_export, "onnxscript")
_ARPA2FST = Peer("Kaldi's `arpa2fst`, the LM alone", peers.arpa2fst, program="arpa2fst")
_LMPLZ = Peer("KenLM's `lmplz`", peers.lmplz, program="lmplz")
_JIWER = Peer("jiwer, with no intervals", peers.jiwer, "jiwer")
_KENLM = Peer("KenLM", peers.kenlm_perplexity, "kenlm")

COMMAND_ROWS = {
    "train": Row(commands.train, 3, "utterances, one epoch", "pytorch_lightning"),
    "evaluate": Row(commands.evaluate, 2, "utterances", "torch"),
    "transcribe": Row(commands.transcribe, 2, "utterances", "torch"),
    "transcribe-exported": Row(commands.transcribe_exported, 2, "utterances", "onnxruntime"),
    "transcribe-stream": Row(commands.transcribe_stream, 1, "utterances", "onnxruntime"),
    "export": Row(commands.export, 10_000, _LM_WORDS, "torch.onnx", _EXPORT),
    "serve": Row(commands.serve, 1, "utterances", "onnxruntime"),
    "info": Row(commands.info, 100_000, _LM_WORDS, "torch"),
    "align": Row(commands.align, 2, "utterances, joined", "torch"),
    "align-long-text": Row(commands.align_long_text, 22_600, "words for 2 minutes", "torch"),
    "align-numbers": Row(commands.align_numbers, 300, "hyphenated numbers", "torch"),
    "check": Row(commands.check, 160, "utterances", "torch", _VALIDATE),
    "prepare": Row(commands.prepare, 20, "utterances", "torch", _STORE),
    "lm": Row(commands.lm, 100_000, "words", "numpy", _LMPLZ),
    "g2p": Row(commands.g2p, 3000, "entries", "numpy"),
    "graph": Row(commands.graph, 100_000, _LM_WORDS, "torch", _ARPA2FST),
    "combine": Row(commands.combine, 2, "utterances", "torch"),
    "score": Row(commands.score, 1000, "utterances", "numpy", _JIWER),
    "score-records": Row(commands.score_records, 270, "utterances", "numpy"),
    "perplexity": Row(commands.perplexity, 100_000, _LM_WORDS, "numpy", _KENLM),
    "perplexity-records": Row(commands.perplexity_records, 270, "utterances", "numpy"),
    "doctor": Row(commands.doctor, None, "None", "torch"),
    "help": Row(commands.usage, None, "None", "sys"),
}

_TORCH_CTC = Peer("torch", peers.torch_ctc_loss, "torch")
_TORCHAUDIO = Peer("torchaudio", peers.torchaudio_rnnt_loss, "torchaudio")
_KALDIFST = Peer("kaldifst", peers.kaldi_read_graphs, "kaldifst")
_FEATURES = Peer("Lhotse", peers.lhotse_features, "lhotse")
_RESAMPLING = Peer("Lhotse", peers.lhotse_resampling, "lhotse")
_PYCTCDECODE = Peer("pyctcdecode", peers.pyctcdecode, "pyctcdecode")
_CUTS = Peer("Lhotse", peers.lhotse_cuts, "lhotse")
_KALDI_IO = Peer("kaldi_native_io and kaldifst", peers.kaldi_read_examples, "kaldi_native_io")
_TORCHMETRICS = Peer("torchmetrics", peers.torchmetrics_word_error_rate, "torchmetrics")

CALL_ROWS = {
    "ChainLoss": _call("chain_loss", 4, "utterances"),
    "ctc_loss": _call("ctc_loss", 4, "utterances", _TORCH_CTC),
    "rnnt_loss": _call("rnnt_loss", 1, "utterances", _TORCHAUDIO),
    "PrunedTransducerLoss": _call("pruned_transducer_loss", 1, "utterances"),
    "log_likelihood": _call("log_likelihood", 4, "utterances"),
    "best_path": _call("best_path", 4, "utterances"),
    "ctc_graphs": _call("ctc_graphs", 32, "utterances"),
    "GraphBatch": _call("graph_batch", 32, "graphs"),
    "read_graphs": _call("read_graphs", 200, "graphs", _KALDIFST),
    "load": _call("load", 100_000, _LM_WORDS),
    "Recognizer.transcribe": _call("transcribe", 1, "utterances"),
    "Recognizer.stream": _call("stream", 1, "utterances"),
    "Recognizer.align": _call("align", 1, "utterances"),
    "Recognizer.score": _call("score", 1, "utterances"),
    "Recognizer.batches": _call("batches", 2, "utterances"),
    "total_objective": _call("total_objective", 1, "utterances"),
    "features": _call("features", 10, "seconds", _FEATURES),
    "resampling": _call("resampling", 10, "seconds at 44.1 kHz", _RESAMPLING),
    "ctc_greedy_search": _call("ctc_greedy_search", 3, "utterances"),
    "ctc_beam_search": _call("ctc_beam_search", 3, "utterances", _PYCTCDECODE),
    "transducer_greedy_search": _call("transducer_greedy_search", 1, "utterances"),
    "transducer_beam_search": _call("transducer_beam_search", 1, "utterances"),
    "SpeechDataModule-lhotse": _call("lhotse_cuts", 2810, "cuts", _CUTS),
    "SpeechDataModule-kaldi": _call("kaldi_directory", 2810, "utterances"),
    "SpeechModule.for_data": _call("speech_module", 100, "utterances"),
    "ScpDataset": _call("scp_dataset", 200, "utterances", _KALDI_IO),
    "LengthSampler": _call("length_sampler", 28_100, "utterances"),
    "Lang.build": _call("lang_build", 10_000, "words"),
    "Lang.numerator": _call("lang_numerator", 20, "utterances"),
    "estimate_lm": _call("estimate_lm", 100_000, "words"),
    "WordErrorRate": _call("word_error_rate", 270, "utterances", _TORCHMETRICS),
    "LogProb-WordPerplexity": _call("likelihood_metrics", 100, "batches"),
}

ROWS = COMMAND_ROWS | CALL_ROWS
