"""The denominator as one would write it well in plain torch.

Sequences lie in the columns, a frame is one CSR product each way, arcs that share a destination
and a label share their emission, and the backward pass is written by hand.
"""

import warnings

import numpy as np
import torch

from lfmmi.kernels.interface import LeakyHmm


class SparseDenominator:
    """Kaldi's denominator, for equal lengths. Calling it returns the sum over the batch."""

    def __init__(self, graph, leak, device):
        key = graph.dst.astype(np.int64) * graph.num_classes + graph.label
        groups, group_of_arc = np.unique(key, return_inverse=True)
        self.dst, self.label = (
            torch.tensor(part, device=device) for part in np.divmod(groups, graph.num_classes)
        )
        index = torch.tensor(np.stack([group_of_arc, graph.src]))
        with warnings.catch_warnings(action="ignore"):  # torch calls CSR a beta.
            arcs = torch.sparse_coo_tensor(
                index, torch.tensor(graph.weight).exp(), (len(groups), graph.num_states)
            )
            self.into, self.out_of = (m.to_sparse_csr().to(device) for m in (arcs, arcs.t()))
        stationary = LeakyHmm(graph, leak, "stationary", 30.0).stationary
        self.stationary = torch.tensor(stationary, dtype=torch.float32, device=device)[:, None]
        self.leak = leak

    def __call__(self, scores):
        return _Sum.apply(scores, self)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx, scores, hmm):
        batch, frames, _ = scores.shape
        emissions = scores.permute(1, 2, 0).contiguous().clamp(-30, 30).exp_()
        flows = scores.new_empty(frames, len(hmm.dst), batch)
        sums = scores.new_empty(frames, batch)
        jump = hmm.leak * hmm.stationary
        alpha = (hmm.stationary + jump).repeat(1, batch)
        for t in range(frames):
            torch.mul(hmm.into @ alpha, emissions[t].index_select(0, hmm.label), out=flows[t])
            alpha.zero_().index_add_(0, hmm.dst, flows[t])
            torch.sum(flows[t], 0, out=sums[t])
            torch.addcdiv(jump, alpha, sums[t], out=alpha)
        ctx.state = hmm, emissions, flows, sums
        return sums.log().double().sum() + batch * np.log1p(hmm.leak)

    @staticmethod
    def backward(ctx, upstream):
        hmm, emissions, flows, sums = ctx.state
        occupancy = torch.zeros_like(emissions)
        beta = sums.new_ones(len(hmm.stationary), sums.shape[1]) * upstream / (1 + hmm.leak)
        jump = hmm.leak * hmm.stationary.T
        for t in reversed(range(len(sums))):
            onward = beta.add_(jump @ beta).div_(sums[t]).index_select(0, hmm.dst)
            occupancy[t].index_add_(0, hmm.label, flows[t] * onward)
            beta = hmm.out_of @ onward.mul_(emissions[t].index_select(0, hmm.label))
        return occupancy.permute(2, 0, 1), None
