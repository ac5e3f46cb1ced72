"""What the launchers would do on a GPU, short of running: see `driver`."""

import importlib
import pkgutil
import re
import subprocess
import tempfile
import weakref
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import lfmmi
from lfmmi.graphs.batch import GraphBatch
from lfmmi.graphs.ctc import ctc_graphs
from lfmmi.kernels import triton as backend
from lfmmi.kernels.interface import LeakyHmm
from tests.triton import cases
from tests.triton.workers import compiled

# One for each dtype of scores, semiring or tile shape. Every other kernel has just one.
SPECIALISATIONS = {
    "read_columns": 3,
    "exponentiate": 3,
    "sweep": 2,
    "occupancies": 2,
    "transducer_read_logits": 3,
    "transducer_write_gradient": 3,
}

TRANSDUCER_MODULES = ("band", "lattice", "pruned", "rnnt")


def all_kernels():
    from lfmmi.kernels.triton.launch import Kernel

    names = [module.name for module in pkgutil.iter_modules(backend.__path__)]
    modules = [importlib.import_module(f"{backend.__name__}.{name}") for name in names]
    members = [member for module in modules for member in vars(module).items()]
    return {name: member for name, member in members if isinstance(member, Kernel)}


def run_everything(scores, graph):
    batch, frames, _ = scores.shape
    lengths, scale = torch.full((batch,), frames), torch.empty(batch + 1, device="meta")[1:]
    hmm = LeakyHmm(graph, 0.1, "stationary", 30.0)
    for function, graphs in [
        (backend.denominator_sums, hmm),
        (backend.denominator_sums, replace(hmm, leak=0, clamp=None, memory_budget=1 << 20)),
        (backend.graph_sums, GraphBatch(graph)),
        (backend.graph_sums, ctc_graphs([[1] * (frames - 1)] * batch)),
    ]:
        function(scores, lengths, graphs, occupancy=False)
        function(scores, lengths, graphs, occupancy=True).occupancy.scaled(scale)
    backend.viterbi(scores, lengths, GraphBatch([graph] * batch))

    logits, labels = scores[0], torch.empty(frames + 1, dtype=torch.int64, device="meta")[1:]
    arcs, normalisers = backend.transducer_arcs(logits, labels, batch)
    backend.transducer_gradient(logits, labels, batch, normalisers, arcs)
    lattices = arcs.new_empty((2, *scores.shape))
    for occupancy in (False, True):
        backend.transducer_sums(lattices, lengths, lengths - 1, occupancy=occupancy)


def resources(binary):
    import triton

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(binary.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", path]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {name: int(size) for name, size in re.findall(r"(REG|STACK|LOCAL):(\d+)", report)}


def narrow_products(binary):
    """Products of two 32-bit variables, which overflow only at sizes beyond the interpreter."""
    code = binary.asm["ttir"]
    constants = set(re.findall(r"(%[\w.]+) = arith.constant", code))
    products = re.findall(r"arith.muli (%[\w.#]+), (%[\w.#]+).*? : \S*i32", code)
    return [factors for factors in products if not constants & set(factors)]


@pytest.mark.parametrize("arch", [80, 90])
@compiled
@pytest.mark.slow
def test_every_specialisation_compiles_without_spills(arch):
    from tests.triton.driver import Driver

    driver = Driver(arch)
    # Triton would specialise on sizes of 1, multiples of 16, wide integers and alignment.
    small, larger = cases.chain_denominator(3, 9, 2), cases.chain_denominator(160, 500, 16)
    run_everything(torch.empty(1, 1, 2, device="meta"), small)
    run_everything(torch.empty(48, 16, 16, dtype=torch.float16, device="meta"), larger)
    run_everything(torch.empty(3, 5, 7, dtype=torch.bfloat16, device="meta")[:, :, 1::2], small)
    run_everything(torch.empty(2, 2**31, 3, device="meta")[:, :3], small)
    run_everything(torch.empty(2, 2, 2, dtype=torch.float64, device="meta"), small)

    for name, kernel in all_kernels().items():
        binaries = driver.specialisations(kernel)
        assert len(binaries) == SPECIALISATIONS.get(name, 1), (name, len(binaries))
        for binary in binaries:
            used = resources(binary)
            assert used["STACK"] == used["LOCAL"] == 0, (name, used)
            assert not narrow_products(binary), (name, narrow_products(binary))
            # Atomics add in any order, and the read-only cache ignores barriers.
            assert not re.search(r"\b(atom|red)\.|ld\.global\.nc", binary.asm["ptx"]), name


@compiled
def test_the_short_cut_launches_as_triton_does():
    from tests.triton.driver import Driver

    driver = Driver(90)
    hmm = cases.denominator_case("clamped")[2]
    scores = torch.empty(1, 3, 8, device="meta")
    backend.denominator_sums(scores, torch.tensor([3]), hmm, occupancy=True)
    steps = [launch for launch in driver.launches if launch.name == "step"]
    by_triton = steps[0]
    assert steps == [by_triton._replace(arguments=(*by_triton.arguments[:-1], k)) for k in range(3)]


class NoBlockingCopies(TorchDispatchMode):
    """Refuses to let a host tensor reach the device, except in a copy that does not wait."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        tensors = [each for each in tree_leaves((args, kwargs, result)) if torch.is_tensor(each)]
        if len({tensor.device for tensor in tensors if tensor.dim()}) > 1:
            assert kwargs.get("non_blocking"), function
        return result


@compiled
@pytest.mark.slow
def test_the_losses_never_wait_for_the_device():
    from tests.triton.driver import Driver

    def to_meta(tensor, device):  # Stands in for pinning, which needs CUDA.
        return tensor.to(device, non_blocking=True)

    driver = Driver(90)
    scores, lengths = torch.empty(2, 5, 8, device="meta", requires_grad=True), torch.tensor([5, 3])
    numerators = [cases.left_to_right(3, 8)] * 2
    chain = lfmmi.ChainLoss(cases.chain_denominator(6, 20, 8), l2_regularize=1, xent_regularize=1)
    with ExitStack() as stack:
        stack.enter_context(patch("lfmmi.kernels.resolve_backend", lambda *_: "triton"))
        for name in ("chain", "ctc", *(f"transducer.{part}" for part in TRANSDUCER_MODULES)):
            stack.enter_context(patch(f"lfmmi.losses.{name}.to_device", to_meta))
        stack.enter_context(NoBlockingCopies())
        chain(scores, lengths, numerators, xent_scores=scores, weights=[1, 2]).loss.backward()
        lfmmi.CtcLoss()(scores, lengths, [[1, 2], [3]]).loss.backward()
        lfmmi.ctc_loss(scores.transpose(0, 1), torch.tensor([1, 2, 3]), lengths, [2, 1]).backward()
        supervision = lengths, torch.tensor([[1, 2, 3, 4], [3, 0, 0, 0]]), [4, 1]
        logits = scores[:, :, None] + scores[:, None]
        lfmmi.rnnt_loss(logits, supervision[1], lengths, supervision[2], clamp=1).backward()
        step = torch.zeros((), dtype=torch.int64, device="meta")
        lfmmi.PrunedTransducerLoss(2)(
            scores, scores, *supervision, joiner=torch.add, am=scores, lm=scores, step=step
        ).loss.backward()
        with pytest.raises(AssertionError):
            lengths.to("meta")
    launched = {each.name for each in driver.launches}
    assert {"step", "posteriors", "ctc_add_occupancy", "transducer_write_gradient"} <= launched


class PeakMemory(TorchDispatchMode):
    """Counts the bytes of the meta tensors that are made, and still alive."""

    def __init__(self, given):
        super().__init__()
        self.known, self.now, self.peak = {id(given.untyped_storage())}, 0, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if torch.is_tensor(result) and result.is_meta:
            storage = result.untyped_storage()
            if id(storage) not in self.known:
                self.known.add(id(storage))
                self.now += storage.nbytes()
                self.peak = max(self.peak, self.now)
                weakref.finalize(storage, self._free, id(storage), storage.nbytes())
        return result

    def _free(self, key, size):
        self.known.remove(key)
        self.now -= size


@pytest.mark.parametrize(
    ("batch", "frames", "options", "steps", "megabytes"),
    [
        (128, 150, {}, 150, 1700),
        (128, 150, {"memory_budget": 800_000_000}, 300, 820),
        (32, 3000, {}, 6000, 830),
        (32, 3000, {"leak": 0.0}, 0, 830),
    ],
)
@compiled
def test_a_full_size_denominator_keeps_to_its_budget(batch, frames, options, steps, megabytes):
    from tests.triton.driver import Driver

    driver = Driver(90)
    hmm = LeakyHmm(cases.chain_denominator(8338, 94495, 3612), 0.1, "stationary", 30.0)
    hmm = replace(hmm, **options)
    scores, lengths = torch.empty(batch, frames, 3612, device="meta"), torch.full((batch,), frames)
    with PeakMemory(scores) as memory:
        sums = backend.denominator_sums(scores, lengths, hmm, occupancy=True)
        gradient = sums.occupancy.scaled(torch.empty(batch, device="meta"))
    beyond = memory.peak - gradient.nbytes
    assert megabytes / 2 < beyond / 1e6 < megabytes, beyond
    assert sum(launch.name == "step" for launch in driver.launches) <= steps
