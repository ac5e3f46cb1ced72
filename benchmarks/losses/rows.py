"""What is timed, against what, and the figure that each row must reach."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch

import lfmmi
from benchmarks.losses import graphs
from benchmarks.losses.kaldi import Kaldi
from benchmarks.losses.measure import Step, check_agreement, measure
from benchmarks.losses.sparse_peer import SparseDenominator
from benchmarks.losses.transducer import Worker, check_same_answer
from lfmmi.kernels.triton import prepare

LEAK, L2, XENT = 0.1, 5e-5, 0.1


@dataclass(frozen=True)
class Setup:
    device: str = "cpu"
    graphs: Path | None = None
    kaldi: Path | None = None
    rounds: int = 3
    torchaudio: str | None = None  # This and the next are Pythons that have them.
    k2: str | None = None
    previous: Path | None = None  # A checkout from before `rnnt_loss`.


@dataclass(frozen=True)
class Figure:
    name: str
    value: float | None
    unit: str = "x"
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self):
        """None if there is no target, or no measurement."""
        if self.value is None or (self.at_least, self.at_most) == (None, None):
            return None
        return (self.at_least or 0) <= self.value <= (self.at_most or torch.inf)


@dataclass(frozen=True)
class Result:
    measurements: list  # Ours, then the peer's if there is one.
    figures: list[Figure]
    differences: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Row:
    title: str
    run: Callable[[Setup], Result]


def denominator(setup, name, batch, frames, *, times_kaldi=None, milliseconds=None):
    graph = graphs.denominator(name, setup.graphs)
    ours = _denominator_step(setup, name, batch, frames)
    (scores,) = ours.inputs
    with ExitStack() as stack:
        if setup.kaldi:
            peer = stack.enter_context(Kaldi(setup.kaldi, graph, scores, LEAK))
        else:
            peer = Step("torch.sparse", SparseDenominator(graph, LEAK, setup.device), scores)
        result = _race(setup, ours, peer, peer.answer(), times_kaldi if setup.kaldi else None)
    if milliseconds:
        took = 1e3 * result.measurements[0].seconds
        result.figures.append(Figure("time", took, " ms", at_most=milliseconds))
    return result


def chain(setup, batch, frames, *, times_kaldi=None):
    """With l2 and the cross-entropy branch. On the CPU, every pass packs the numerators anew."""
    graph = graphs.denominator("den_biphone", setup.graphs)
    classes = graphs.classes("den_biphone", setup.graphs)
    numerators = graphs.numerators(setup.graphs, batch, frames, classes)
    if setup.device == "cuda":
        # As loader workers do in training. Otherwise the row would time the host's sorting.
        numerators = lfmmi.GraphBatch(numerators)
        prepare(numerators)
    scores, xent = _random(setup, 2, batch, frames, classes)
    xent, lengths = xent.log_softmax(2), torch.full((batch,), frames)
    loss = lfmmi.ChainLoss(
        lfmmi.Denominator(graph, leaky_hmm_coefficient=LEAK), l2_regularize=L2, xent_regularize=XENT
    )
    # Kaldi maximises.
    ours = Step(
        "lfmmi", lambda x, y: -loss(x, lengths, numerators, xent_scores=y).loss, scores, xent
    )
    if not setup.kaldi:
        ours.answer()
        return Result(measure([ours], setup.rounds), [])
    with Kaldi(setup.kaldi, graph, scores, LEAK, numerators, xent, (L2, XENT)) as peer:
        return _race(setup, ours, peer, peer.answer(), times_kaldi)


def whole_utterances(setup, batch):
    """The loss as `lfmmi train` has it: `Lang`'s default graphs, and mixed lengths."""
    lengths, numerators = graphs.utterances(batch)
    numerators = lfmmi.GraphBatch(numerators)
    if setup.device == "cuda":
        prepare(numerators)
    scores, xent = _random(setup, 2, batch, max(lengths), graphs.classes("default", None))

    def step(name, backend, dtype):
        den = lfmmi.Denominator(
            graphs.denominator("default", None), boundary="graph", backend=backend
        )
        loss = lfmmi.ChainLoss(den, l2_regularize=L2, xent_regularize=XENT)
        inputs = scores.to(dtype), xent.log_softmax(2).to(dtype)
        return Step(name, lambda x, y: loss(x, lengths, numerators, xent_scores=y).loss, *inputs)

    ours, exact = step("lfmmi", "auto", torch.float32), step("", "reference", torch.float64)
    differences = check_agreement(ours.answer(), exact.answer(), sum(lengths))
    (found,) = measure([ours], setup.rounds)
    speed = Figure("output frames per second", sum(lengths) / found.seconds, "")
    return Result([found], [speed], differences)


def ctc(setup, batch, frames, classes, labels, *, times_torch=None):
    log_probs, arguments = _ctc_inputs(setup, batch, frames, classes, labels)
    ours = Step("lfmmi", partial(lfmmi.ctc_loss, **arguments), log_probs)
    on_device = {**arguments, "targets": arguments["targets"].to(setup.device)}
    theirs = partial(torch.nn.functional.ctc_loss, **on_device)
    peer = Step("torch", theirs, log_probs)
    peer.answer()
    # In float32 torch's gradient is too rough to check against. It also adds exp(log_probs).
    value, gradient = Step("float64", theirs, log_probs.double()).answer()
    result = _race(setup, ours, peer, (value, gradient - log_probs.exp()), times_torch)
    if setup.device == "cuda":
        for step in ours, peer:
            result.figures.append(
                Figure(f"{step.name}'s GPU time", 1e3 * step.gpu_seconds(), " ms")
            )
    return result


def transducer(setup, function, peer, peer_function, sizes, *, speed=None, memory=None):
    """`function` and `peer_function` are of `transducer_worker`. Without its peer it runs alone."""
    where = {"python": getattr(setup, peer)}
    if peer == "previous":
        where, peer = {"checkout": setup.previous}, "older lfmmi"
    with ExitStack() as stack:
        ours = stack.enter_context(Worker("lfmmi", function, setup.device, sizes))
        if not any(where.values()):
            return Result(measure([ours], setup.rounds), [])
        other = stack.enter_context(Worker(peer, peer_function, setup.device, sizes, **where))
        # With a joiner, the peer sums over all alignments, so its answer is another.
        differences = {} if sizes["joint_dim"] else check_same_answer(ours, other)
        first, second = measure([ours, other], setup.rounds)
    share = first.peak_bytes / second.peak_bytes if second.peak_bytes else None
    figures = [
        Figure("speed", second.seconds / first.seconds, at_least=speed),
        Figure("memory", share, at_most=memory),
    ]
    return Result([first, second], figures, differences)


def threads(setup, step, *, at_least=None):
    two, one = step(setup), step(setup)
    two.name, two.threads, one.name = "two threads", 2, "one thread"
    two.clock = one.clock = time.perf_counter
    return _race(setup, two, one, one.answer(), at_least)


def longer(setup, step, frames):
    long, short = _against_itself(
        setup, step(setup, frames=10 * frames), step(setup, frames=frames), f"T={frames}"
    )
    memory = long.peak_bytes / short.peak_bytes if short.peak_bytes else None
    figures = [
        Figure("time", long.seconds / short.seconds, at_most=12),
        Figure("memory", memory, at_most=12),
    ]
    return Result([long, short], figures)


def unequal(setup, step, batch, frames):
    """Lengths spread evenly from a tenth of `frames` up."""
    lengths = torch.linspace(frames / 10, frames, batch).long()
    ragged, full = _against_itself(
        setup, step(setup, lengths=lengths), step(setup), "equal lengths"
    )
    share = lengths.sum().item() / (batch * frames)
    figures = [Figure("frames", share), Figure("time", ragged.seconds / full.seconds)]
    return Result([ragged, full], figures)


def budget(setup, batch, frames):
    _denominator_step(setup, "den_biphone", batch, 10).answer()
    step = _denominator_step(setup, "den_biphone", batch, frames)
    (found,) = measure([step], 1)
    beyond = found.peak_bytes and (found.peak_bytes - step.inputs[0].nbytes) / 1e6
    return Result([found], [Figure("beyond input and gradient", beyond, " MB", at_most=1000)])


def start_up(setup):
    """Run each loss once in a new process. The first such run fills the compile cache."""
    command = [sys.executable, "-m", "benchmarks.losses.first_call"]
    runs = [subprocess.check_output(command, cwd=Path(__file__).parents[2]) for _ in range(4)]
    seconds = torch.tensor([list(map(float, run.split())) for run in runs[1:]]).median(0).values
    return Result(
        [], [Figure("chain", seconds[0].item(), " s"), Figure("then CTC", seconds[1].item(), " s")]
    )


def _race(setup, ours, peer, expected, at_least):
    differences = check_agreement(ours.answer(), expected, ours.inputs[0].shape[:2].numel())
    first, second = measure([ours, peer], setup.rounds)
    speed = Figure("speed", second.seconds / first.seconds, at_least=at_least)
    return Result([first, second], [speed], differences)


def _against_itself(setup, ours, baseline, name):
    baseline.name = f"lfmmi, {name}"
    for step in ours, baseline:
        step.answer()
    return measure([ours, baseline], setup.rounds)


def _random(setup, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(setup.device)


def _denominator_step(setup, name, batch, frames, lengths=None):
    graph = graphs.denominator(name, setup.graphs)
    module = lfmmi.Denominator(graph, leaky_hmm_coefficient=LEAK)
    lengths = torch.full((batch,), frames) if lengths is None else lengths
    scores = _random(setup, batch, frames, graphs.classes(name, setup.graphs))
    return Step("lfmmi", lambda x: module(x, lengths).sum(), scores)


def _ctc_inputs(setup, batch, frames, classes, labels, lengths=None):
    lengths = torch.full((batch,), frames) if lengths is None else lengths
    generator = torch.Generator().manual_seed(1)
    return _random(setup, frames, batch, classes).log_softmax(2), {
        "targets": torch.randint(1, classes, (batch, labels), generator=generator),
        "input_lengths": lengths,
        "target_lengths": lengths * labels // frames,
        "reduction": "sum",
    }


def _ctc_step(setup, frames=400, lengths=None):
    log_probs, arguments = _ctc_inputs(setup, 32, frames, 500, 80, lengths)
    return Step("lfmmi", partial(lfmmi.ctc_loss, **arguments), log_probs)


def _denominator_row(name, batch, frames, **target):
    run = partial(denominator, name=name, batch=batch, frames=frames, **target)
    return Row(f"Denominator, {name}, B={batch}, T={frames}", run)


def _ctc_row(classes, labels, times_torch):
    run = partial(
        ctc, batch=32, frames=400, classes=classes, labels=labels, times_torch=times_torch
    )
    return Row(f"CTC, B=32, T=400, V={classes}, U={labels}", run)


def _chain_row(batch, **target):
    run = partial(chain, batch=batch, frames=160, **target)
    return Row(f"ChainLoss with l2 and xent, biphone, B={batch}, T=160", run)


def _utterances_row(batch):
    title = f"ChainLoss with l2 and xent, default, B={batch}, T from 67 to 567"
    return Row(title, partial(whole_utterances, batch=batch))


def _transducer_row(title, contenders, batch, classes=500, joint_dim=None, **targets):
    sizes = {"batch": batch, "frames": 350, "tokens": 80, "classes": classes}
    title += f", B={batch}, T=350, U=80, V={classes}"
    sizes["joint_dim"] = joint_dim
    return Row(title, lambda setup: transducer(setup, *contenders, sizes, **targets))


def _rnnt_row(batch, classes, **targets):
    contenders = "lfmmi_full", "torchaudio", "torchaudio_full"
    return _transducer_row("rnnt_loss", contenders, batch, classes, **targets)


def _pruned_row(batch, **targets):
    contenders = "lfmmi_pruned", "k2", "k2_pruned"
    return _transducer_row("Pruned transducer, no joiner", contenders, batch, **targets)


def _joiner_row(batch, joint_dim, peer, **targets):
    function = {"previous": "lfmmi_model", "torchaudio": "torchaudio_model"}[peer]
    title = f"Pruned transducer with a joiner of {joint_dim}"
    contenders = "lfmmi_pruned_model", peer, function
    return _transducer_row(title, contenders, batch, joint_dim=joint_dim, **targets)


_biphone = partial(_denominator_step, name="den_biphone", batch=32, frames=50)
_biphone_160 = partial(_biphone, frames=160)

ROWS = {
    "cpu": {
        "den_biphone": _denominator_row("den_biphone", 32, 50, times_kaldi=15),
        "den_mono": _denominator_row("den_mono", 32, 50, times_kaldi=15),
        "den_wsj": _denominator_row("den_wsj", 32, 50, times_kaldi=10),
        "den_small_batch": _denominator_row("den_biphone", 4, 150, times_kaldi=4),
        "den_default": _denominator_row("default", 32, 50),
        "chain": _chain_row(32, times_kaldi=10),
        "utterances": _utterances_row(4),
        "ctc_500": _ctc_row(500, 80, 8),
        "ctc_32": _ctc_row(32, 150, 15),
        "rnnt_500": _rnnt_row(4, 500, speed=3, memory=1),
        "rnnt_32": _rnnt_row(4, 32, speed=3, memory=1),
        "pruned_4": _pruned_row(4, speed=2),
        "pruned_30": _pruned_row(30, speed=2),
        "joiner_4": _joiner_row(4, 128, "previous", speed=8, memory=0.2),
        "joiner_30": _joiner_row(30, 128, "previous", speed=8, memory=0.2),
        "joiner_wide_4": _joiner_row(4, 512, "previous", speed=8, memory=0.2),
        "threads": Row(
            "Two threads, den_biphone, B=32, T=50", partial(threads, step=_biphone, at_least=1.6)
        ),
        "threads_ctc": Row("Two threads, CTC, V=500", partial(threads, step=_ctc_step)),
        "longer": Row("den_biphone, B=32, T=500", partial(longer, step=_biphone, frames=50)),
        "longer_ctc": Row("CTC, V=500, T=4000", partial(longer, step=_ctc_step, frames=400)),
        "unequal": Row(
            "den_biphone, B=32, T from 16 to 160",
            partial(unequal, step=_biphone_160, batch=32, frames=160),
        ),
        "unequal_ctc": Row(
            "CTC, V=500, T from 40 to 400", partial(unequal, step=_ctc_step, batch=32, frames=400)
        ),
        "budget": Row("den_biphone, B=32, T=3000", partial(budget, batch=32, frames=3000)),
        "start_up": Row("First call in a process, from the compile cache", start_up),
    },
    "cuda": {
        "den_biphone": _denominator_row("den_biphone", 128, 150, milliseconds=6),
        "den_mono": _denominator_row("den_mono", 128, 150),
        "den_wsj": _denominator_row("den_wsj", 128, 700),
        "den_default": _denominator_row("default", 128, 150),
        "chain": _chain_row(128),
        "utterances": _utterances_row(32),
        "ctc_500": _ctc_row(500, 80, 3),
        "ctc_32": _ctc_row(32, 150, 3),
        "rnnt_500": _rnnt_row(30, 500),
        "pruned_30": _pruned_row(30),
        "joiner_wide_30": _joiner_row(30, 512, "torchaudio", speed=10),
        "budget": Row("den_biphone, B=32, T=3000", partial(budget, batch=32, frames=3000)),
    },
}
