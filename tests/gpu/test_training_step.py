"""The losses as a training step uses them."""

import warnings

import pytest
import torch
from torch.testing import assert_close

import lfmmi
from tests.training.waits import CONFORMER, TDNNF, waits_in_each_update
from tests.triton import cases

LENGTHS, TARGETS = torch.tensor([30, 12, 25]), [[1, 2, 2], [5], [7, 3, 4, 9]]


def loss_function(kind, backend="auto"):
    if kind == "ctc":
        ctc = lfmmi.CtcLoss(backend=backend)
        return lambda x: ctc(x.log_softmax(2), LENGTHS, TARGETS).loss
    if kind in ("rnnt", "pruned"):
        return lambda x: transducer_loss(kind, backend, x, x[:, :5].flip(2))
    graph = cases.chain_denominator(100, 900, 20)
    chain = lfmmi.ChainLoss(
        lfmmi.Denominator(graph, backend=backend), l2_regularize=1e-3, xent_regularize=0.1
    )
    numerators = [cases.left_to_right(8, 20, seed) for seed in range(3)]
    options = {"weights": [1, 0.5, 2], "frame_weights": torch.linspace(0, 1, 30).expand(3, 30)}
    return lambda x: chain(x, LENGTHS, numerators, xent_scores=x.log_softmax(2), **options).loss


def transducer_loss(kind, backend, am, lm):
    targets = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, TARGETS)), batch_first=True)
    counts = list(map(len, TARGETS))
    if kind == "rnnt":
        logits = am[:, :, None] * lm[:, None]
        return lfmmi.rnnt_loss(logits, targets, LENGTHS, counts, blank=0, backend=backend)
    pruned = lfmmi.PrunedTransducerLoss(3, backend=backend)
    return pruned(am, lm, LENGTHS, targets, counts, joiner=torch.mul, am=am, lm=lm).loss


def drop_in_ctc(function, x):
    targets, target_lengths = torch.cat(list(map(torch.tensor, TARGETS))), list(map(len, TARGETS))
    return function(x.transpose(0, 1).log_softmax(2), targets, LENGTHS.tolist(), target_lengths)


def step(function, device):
    x = torch.randn(3, 30, 20, generator=torch.Generator().manual_seed(0)).to(device)
    loss = function(x.requires_grad_())
    return loss.detach(), torch.autograd.grad(loss, x)[0]


@pytest.mark.parametrize("kind", ["chain", "ctc", "rnnt", "pruned"])
def test_losses_match_the_reference(device, kind):
    want = step(loss_function(kind, "reference"), device)
    assert_close(step(loss_function(kind), device), want, rtol=1e-5, atol=1e-4)


def test_ctc_loss_matches_torch(device):
    want = step(lambda x: drop_in_ctc(torch.nn.functional.ctc_loss, x), device)
    got = step(lambda x: drop_in_ctc(lfmmi.ctc_loss, x), device)
    assert_close(got, want, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("kind", ["chain", "ctc", "rnnt", "pruned"])
def test_a_compiled_model(device, kind):
    function = loss_function(kind)
    got = step(torch.compile(lambda x: function(2 * x.tanh())), device)
    assert_close(got, step(lambda x: function(2 * x.tanh()), device), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("kind", ["chain", "ctc", "drop-in", "rnnt", "pruned"])
def test_no_host_synchronisation(device, kind):
    function = (
        (lambda x: drop_in_ctc(lfmmi.ctc_loss, x)) if kind == "drop-in" else loss_function(kind)
    )
    x = torch.randn(3, 30, 20, device=device, requires_grad=True)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = function(x)
        loss.backward()
        with pytest.raises(RuntimeError, match="synchroniz"):
            loss.item()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert x.grad.isfinite().all()


@pytest.mark.parametrize(("kind", "encoder"), [("chain", TDNNF), ("ctc", CONFORMER)])
def test_an_update_waits_once(tmp_path, kind, encoder):
    model, options = {"kind": kind, "encoder": encoder}, {"accelerator": "cuda", "devices": 1}
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            updates = waits_in_each_update(tmp_path, model, seen, precision="bf16-mixed", **options)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    places = [[w.filename for w in each if "synchroniz" in str(w.message)] for each in updates]
    assert list(map(len, places)) == [1, 1, 1], places
