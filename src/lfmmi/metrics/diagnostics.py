"""The sums and lines of Kaldi's `nnet3-chain-compute-prob`."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from lfmmi.errors import InputError
from lfmmi.losses.objective import Objective
from lfmmi.support.distributed import gathered

_XENT = "-xent"


class ChainDiagnostics:
    """The summed weight, log-probability and l2 term of each named output, over all ranks.

    The cross-entropy branch of `name` is an output of its own, `name-xent`.

    Args:
        outputs: the names, given beforehand so that every rank has the same sums to reduce.
    """

    def __init__(self, outputs: Sequence[str] = ("output",)) -> None:
        self.outputs = list(outputs)
        # (outputs, chain or cross-entropy, weight or log-probability or l2)
        self.sums = torch.zeros(len(self.outputs), 2, 3, dtype=torch.float64)

    def update_outputs(self, objectives: Mapping[str, Objective]) -> None:
        """Add a batch's objectives, by name. Those that are not outputs are passed over."""
        for name in objectives.keys() & self.outputs:
            self.update(objectives[name], name)

    def update(
        self, objective: Objective, output: str = "output", weights: Tensor | None = None
    ) -> None:
        """Add a batch. `weights` (batch,) are those that the loss was given."""
        if output not in self.outputs:
            raise InputError(f"There is no output {output!r}, only {', '.join(self.outputs)}.")
        self.sums = self.sums.to(objective.log_prob.device)
        chain, xent = self.sums[self.outputs.index(output)]
        valid = objective.valid.to(self.sums.device)
        frames = objective.num_frames.to(self.sums)
        if weights is not None:
            frames = frames * weights.to(self.sums)
        weight = torch.where(valid, frames, 0).sum()
        chain[0] += weight
        chain[1] += torch.where(valid, objective.log_prob.detach().to(self.sums), 0).sum()
        if "l2" in objective.terms:
            chain[2] += objective.terms["l2"].detach().to(self.sums)
        if "xent" in objective.terms:
            term = objective.terms["xent"].detach().to(self.sums)
            xent[0] += weight * (term != 0)  # A loss without the branch gives zero.
            xent[1] += term

    def compute(self) -> dict[str, dict[str, float]]:
        """Return `log_prob`, `l2` and `total` per frame, and `frames`, for each output in use."""
        sums = torch.stack(gathered([self.sums.cpu()])).sum(0)
        metrics = {}
        for output, (chain, xent) in zip(self.outputs, sums.tolist(), strict=True):
            for name, (weight, log_prob, l2) in ((output + _XENT, xent), (output, chain)):
                if weight > 0:
                    metrics[name] = {
                        "log_prob": log_prob / weight,
                        "l2": l2 / weight,
                        "total": (log_prob + l2) / weight,
                        "frames": weight,
                    }
        return metrics

    def lines(self) -> list[str]:
        """Return Kaldi's line for each output in use, which its log-parsing scripts match."""
        lines = []
        for name, metrics in self.compute().items():
            l2 = f" + {metrics['l2']:g} = {metrics['total']:g}" if metrics["l2"] else ""
            lines.append(
                f"Overall log-probability for '{name}' is {metrics['log_prob']:g}{l2} per frame, "
                f"over {metrics['frames']:.10g} frames."
            )
        return lines
