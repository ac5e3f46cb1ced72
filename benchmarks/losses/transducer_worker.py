"""One contender of the transducer rows, in a process and an environment of its own.

It is run as a script, also by Pythons that have only an old torch and no lfmmi. Each line of
input asks for one pass, forward and backward, and the reply is its seconds and its loss. If the
line names a file, the first input's gradient is saved there.
"""

import json
import sys
import time

import numpy as np
import torch

PRUNE_RANGE = 5


class Inputs:
    """Random values that are the same under every version of torch."""

    def __init__(self, device, batch, frames, tokens, classes, joint_dim):
        self.device, self.classes, self.joint_dim = device, classes, joint_dim
        self.batch, self.frames, self.positions = batch, frames, tokens + 1
        self.generator = np.random.default_rng(0)
        self.targets = torch.from_numpy(self.generator.integers(1, classes, (batch, tokens)))
        self.lengths = torch.full((batch,), frames)
        self.target_lengths = torch.full((batch,), tokens)

    def random(self, *shape):
        """(batch, *shape)"""
        values = self.generator.standard_normal((self.batch, *shape), np.float32)
        return torch.from_numpy(values).to(self.device).requires_grad_()

    def for_torchaudio(self):
        supervision = self.targets, self.lengths, self.target_lengths
        return [tensor.to(self.device, torch.int32) for tensor in supervision]


# Each contender returns the function of a pass, and the tensors that get a gradient.


def lfmmi_full(x):
    import lfmmi

    logits = x.random(x.frames, x.positions, x.classes)
    supervision = x.targets, x.lengths, x.target_lengths
    return lambda: lfmmi.rnnt_loss(logits, *supervision, blank=0, reduction="sum"), [logits]


def torchaudio_full(x):
    from torchaudio.functional import rnnt_loss

    logits, supervision = x.random(x.frames, x.positions, x.classes), x.for_torchaudio()
    return lambda: rnnt_loss(logits, *supervision, blank=0, reduction="sum"), [logits]


def lfmmi_model(x, **options):
    """All of a model after its encoder. With no options, it also runs on older checkouts."""
    from types import SimpleNamespace

    from lfmmi.models.base import Outputs
    from lfmmi.models.encoders.tdnnf import Tdnnf
    from lfmmi.models.transducer import TransducerModel

    model = TransducerModel(Tdnnf(8), x.classes, joint_dim=x.joint_dim, ctc_weight=0, **options)
    model.to(x.device)
    outputs = Outputs(x.random(x.frames, x.joint_dim), x.lengths)
    batch = SimpleNamespace(
        targets=x.targets, target_lengths=x.target_lengths, scorable=x.lengths > 0
    )
    leaves = [outputs.scores, *model.parameters()]
    return lambda: model.objectives(outputs, batch)["output"].loss, leaves


def lfmmi_pruned_model(x):
    return lfmmi_model(x, prune_range=PRUNE_RANGE)


def torchaudio_model(x):
    from torchaudio.functional import rnnt_loss

    encoded, predicted = x.random(x.frames, 1, x.joint_dim), x.random(1, x.positions, x.joint_dim)
    head, supervision = torch.nn.Linear(x.joint_dim, x.classes).to(x.device), x.for_torchaudio()

    def loss():
        logits = head((encoded + predicted).relu_())
        return rnnt_loss(logits, *supervision, blank=0, reduction="sum")

    return loss, [encoded, predicted, *head.parameters()]


def _pruned_inputs(x):
    """am, lm, and the logits of a band, which stand in for a joiner's."""
    am, lm = x.random(x.frames, x.classes), x.random(x.positions, x.classes)
    return am, lm, x.random(x.frames, PRUNE_RANGE, x.classes)


def lfmmi_pruned(x):
    import lfmmi

    am, lm, logits = _pruned_inputs(x)
    pruned = lfmmi.PrunedTransducerLoss(PRUNE_RANGE)
    encoded, predicted = (am.new_zeros(x.batch, size, 1) for size in (x.frames, x.positions))
    supervision = x.lengths, x.targets, x.target_lengths

    def loss():
        rest = logits.detach().flatten(0, 2)

        def joiner(frames, _):
            nonlocal rest
            rows, rest = rest[: len(frames)], rest[len(frames) :]
            return rows.requires_grad_()

        return pruned(encoded, predicted, *supervision, joiner=joiner, am=am, lm=lm).loss

    return loss, [am, lm]


def k2_pruned(x):
    import k2

    am, lm, logits = _pruned_inputs(x)
    zeros, targets = torch.zeros_like(x.lengths), x.targets.to(x.device)
    boundary = torch.stack([zeros, zeros, x.target_lengths, x.lengths], 1).to(x.device)

    def loss():
        simple, occupancy = k2.rnnt_loss_smoothed(
            lm, am, targets, 0, 0.25, 0.0, boundary, reduction="sum", return_grad=True
        )
        ranges = k2.get_rnnt_prune_ranges(*occupancy, boundary, PRUNE_RANGE)
        return simple / 2 + k2.rnnt_loss_pruned(
            logits, targets, ranges, 0, boundary, reduction="sum"
        )

    return loss, [am, lm, logits]


def one_pass(loss, leaves, path=""):
    """Return its seconds, its loss, and what it added to a GPU's memory."""
    on_gpu = leaves[0].is_cuda
    clock = time.perf_counter if on_gpu else time.process_time
    if on_gpu:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    before, start = torch.cuda.memory_allocated() if on_gpu else 0, clock()
    value = loss()
    value.backward()
    value = value.item()  # This waits for a GPU.
    seconds = clock() - start
    if path:
        np.save(path, leaves[0].grad.cpu().numpy())
    for leaf in leaves:
        leaf.grad = None
    return seconds, value, torch.cuda.max_memory_allocated() - before if on_gpu else None


def main(name, device, sizes):
    torch.set_num_threads(1)
    contender = globals()[name]
    # A small pass loads the code, which should not count as the memory of the first real one.
    one_pass(*contender(Inputs(device, **{**sizes, "batch": 1, "frames": 8, "tokens": 6})))
    loss, leaves = contender(Inputs(device, **sizes))
    print(json.dumps(torch.__version__), flush=True)
    for line in sys.stdin:
        print(json.dumps(one_pass(loss, leaves, line.strip())), flush=True)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
