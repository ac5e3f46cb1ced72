"""The interpreter's awkward cases, on the real device and on every backend."""

from importlib.util import find_spec

import pytest
import torch
from torch.testing import assert_close

import lfmmi
from tests.gpu.compare import check, totals_of, with_gradient
from tests.triton import cases
from tests.triton.compare import check_pruned_loss, check_rnnt_loss

CASES = [(cases.graph_case, name) for name in cases.GRAPH_CASES + cases.CTC_CASES] + [
    (cases.denominator_case, name)
    for name in cases.SCALED_CASES + cases.LOG_CASES + cases.MIXED_CASES
    if name != "empty graph"  # Denominator refuses it.
]
ONE_OF_EACH = [
    (cases.graph_case, "arbitrary"),
    (cases.graph_case, "standard"),
    (cases.denominator_case, "several parts"),
    (cases.denominator_case, "tiny leak"),
]


@pytest.mark.parametrize(("build", "name"), CASES)
def test_triton_matches_float64(device, build, name):
    scores, lengths, graphs = build(name)
    check(scores.to(device), lengths, graphs)


@pytest.mark.parametrize(("build", "name"), ONE_OF_EACH)
def test_all_backends_agree(device, build, name):
    scores, lengths, graphs = build(name)
    # A machine set up for the GPU alone need not have numba.
    host_backend = "cpu" if find_spec("numba") else "reference"
    on_host = with_gradient(totals_of(graphs, host_backend), scores, lengths)
    for backend in ("triton", "reference"):
        got = with_gradient(totals_of(graphs, backend), scores.to(device), lengths.to(device))
        assert_close(got, on_host, rtol=1e-5, atol=1e-4, check_device=False)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize(("build", "name"), ONE_OF_EACH)
def test_other_dtypes_strides_and_alignments_under_autocast(device, build, name, dtype):
    scores, lengths, graphs = build(name)
    batch, frames, classes = scores.shape
    wider = torch.zeros(frames, batch, 2 * classes, dtype=dtype, device=device)
    view = wider.transpose(0, 1)[:, :, 1::2].copy_(scores)
    with torch.autocast("cuda"):
        check(view, lengths, graphs, gradient_tolerance=max(1e-4, torch.finfo(dtype).eps))


@pytest.mark.parametrize("name", [*cases.GRAPH_CASES, "standard", "ctc faults"])
def test_best_path(device, name):
    scores, lengths, graphs = cases.graph_case(name)
    got = lfmmi.best_path(scores.to(device), lengths, graphs)
    want = lfmmi.best_path(scores, lengths, graphs, backend="reference")
    assert_close(got.score.cpu(), want.score, equal_nan=True)
    assert_close(got.labels.cpu(), want.labels)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", cases.TRANSDUCER_CASES)
def test_rnnt_loss(device, name, dtype):
    logits, *rest = cases.transducer_case(name)
    check_rnnt_loss(logits.to(device, dtype), *rest)


def test_the_pruned_transducer_loss(device):
    check_pruned_loss(device)


def test_a_device_that_is_not_the_current_one():
    if torch.cuda.device_count() < 2:
        pytest.skip("only one CUDA device")
    for build, name in ONE_OF_EACH:
        scores, lengths, graphs = build(name)
        check(scores.to("cuda:1"), lengths, graphs)


def test_a_side_stream(device):
    with torch.cuda.stream(torch.cuda.Stream()):
        for build, name in ONE_OF_EACH:
            scores, lengths, graphs = build(name)
            check(scores.to(device), lengths, graphs)
