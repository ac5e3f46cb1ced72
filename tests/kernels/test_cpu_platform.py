"""The CPU backend on other targets, vector widths and thread counts, and its compile cache."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from llvmlite import ir

import lfmmi
from lfmmi.graphs.batch import GraphBatch
from lfmmi.graphs.ctc import ctc_graphs
from lfmmi.kernels import cpu
from lfmmi.kernels.cpu import ctc, denominator, schedule
from lfmmi.kernels.interface import LeakyHmm
from lfmmi.support.jit import cpu_has, vector_math
from tests.kernels.cpu_cases import (
    assert_matches_reference,
    chain_like_graph,
    random_graph,
    random_scores,
    run,
)

ROOT = Path(__file__).parents[2]


def problem():
    """Scores, lengths, and a graph for each kernel."""
    rng = np.random.default_rng(0)
    scores, lengths = random_scores(rng, rng.integers(30, 70, size=21), 15, spread=5)
    graphs = (
        LeakyHmm(chain_like_graph(rng, 50, 4, 15), 0.1, "graph", 30.0),
        ctc_graphs([rng.integers(1, 15, size).tolist() for size in range(1, 43, 2)]),
        GraphBatch([random_graph(rng, 9, 40, 15) for _ in lengths]),
    )
    return scores, lengths, graphs


def check_every_kernel():
    scores, lengths, graphs = problem()
    for each in graphs:
        assert assert_matches_reference(scores, lengths, each).isfinite().any()


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code],
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
def test_a_generic_cpu(tmp_path):
    """On x86 this has no AVX and no fused multiply-add."""
    code = "from tests.kernels.test_cpu_platform import check_every_kernel; check_every_kernel()"
    python(code, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=tmp_path)


def check_the_denominators_assembly():
    """Sum with vectors of one row and of a tile, then read the code that did it."""
    scores, lengths, (hmm, _, _) = problem()
    for tiled, width in (False, 16), (True, 4):
        with (
            mock.patch.object(denominator, "use_tiles", return_value=tiled),
            mock.patch.object(denominator, "step_costs", return_value={width: 1.0}),
        ):
            assert assert_matches_reference(scores, lengths, hmm).isfinite().all()
    for sweep in denominator.forward, denominator.backward:
        assert len(sweep.signatures) == 2
        for code in sweep.inspect_asm().values():
            assert not re.search(r"%zmm|%k[0-7]|%[xy]mm(1[6-9]|[23]\d)|gather[dq]p", code)
            # The product's loops have eight multiply-adds, and must not use the stack.
            loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)+?)\tjne\t\1$", code, re.MULTILINE)
            products = [body for _, body in loops if "#APP" in body]
            assert products and all(body.count("vfmadd") == 8 for body in products)
            assert not any("%rsp" in body for body in products)


@pytest.mark.skipif(
    sys.platform != "linux" or not (cpu_has("avx2") and cpu_has("fma")), reason="It runs AVX2 code."
)
@pytest.mark.slow
def test_the_denominator_fits_the_registers_of_avx2(tmp_path):
    code = "import tests.kernels.test_cpu_platform as t; t.check_the_denominators_assembly()"
    python(code, NUMBA_CPU_NAME="znver3", NUMBA_CPU_FEATURES="+avx2,+fma", NUMBA_CACHE_DIR=tmp_path)


@pytest.mark.parametrize("triple", ["x86_64-unknown-linux-gnu", "arm64-apple-darwin", "ppc64le"])
def test_the_denormal_mode_is_touched_only_on_x86(triple):
    module = ir.Module()
    module.triple = triple
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), []), "f")
    vector_math._swap_mode(ir.IRBuilder(function.append_basic_block()), lambda mode: mode)
    assert ("llvm.x86" in str(module)) == triple.startswith("x86")


def test_the_callers_denormals_survive():
    check_every_kernel()
    assert np.float32(1e-38) / np.float32(16) > 0


@pytest.mark.parametrize("width", [4, 8, 16])
@pytest.mark.slow
def test_each_vector_width(width, monkeypatch):
    scores, lengths, (hmm, targets, _) = problem()
    usual = run(cpu, scores, lengths, hmm)
    monkeypatch.setattr(ctc, "register_bytes", lambda: max(32, 4 * width))
    monkeypatch.setattr(denominator, "step_costs", lambda *_: {width: 1.0})
    assert all(map(torch.equal, run(cpu, scores, lengths, hmm), usual))
    assert_matches_reference(scores, lengths, targets)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_any_number_of_threads_gives_the_same_bits(threads, monkeypatch):
    scores, lengths, graphs = problem()

    def results():
        sums = [tensor for each in graphs for tensor in run(cpu, scores, lengths, each)]
        return [*sums, *cpu.viterbi(scores, lengths, graphs[2])]

    usual = results()
    monkeypatch.setattr(schedule, "_ARCS_PER_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert all(map(torch.equal, results(), usual))


def test_an_error_in_a_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        schedule.in_threads(lambda divisor: 1 / divisor, [1, 1, 0])


COMPILE_ONE = """
import numpy as np
from lfmmi.kernels.cpu.general import _exponentiate
wide = np.ones((2, 4))
_exponentiate(wide)
print(round(wide[0, 0] * 2 ** wide[1, 0], 3), sum(_exponentiate.stats.cache_hits.values()))
"""


@pytest.fixture
def installed(tmp_path):
    """The CPU kernels' folder in a copy of the package, and the environment that imports it."""
    skip = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(lfmmi.__file__).parent, tmp_path / "lfmmi", ignore=skip)
    return tmp_path / "lfmmi/kernels/cpu", {"PYTHONPATH": tmp_path, "NUMBA_CACHE_DIR": ""}


@pytest.mark.slow
def test_the_cache_is_used_until_an_intrinsic_changes(installed):
    folder, environment = installed
    assert python(COMPILE_ONE, **environment).stdout.split() == ["2.718", "0"]
    assert python(COMPILE_ONE, **environment).stdout.split() == ["2.718", "1"]
    source = folder.parents[1] / "support/jit/vector_math.py"
    source.write_text(source.read_text().replace("7 if self.single else 11", "1"))
    assert python(COMPILE_ONE, **environment).stdout.split() == ["2.614", "0"]


@pytest.mark.skipif(sys.platform != "linux", reason="The user's cache is elsewhere.")
@pytest.mark.slow
def test_an_install_with_nowhere_to_write(installed):
    folder, environment = installed
    blocked = folder / "__pycache__"
    blocked.touch()  # Unlike a permission, a file in the way also stops root.
    done = python(COMPILE_ONE, XDG_CACHE_HOME=blocked, **environment)
    assert done.stdout.split() == ["2.718", "0"]
    assert done.stderr.count("NUMBA_CACHE_DIR") == 1
