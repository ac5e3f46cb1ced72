"""Muon (Jordan et al., 2024): momentum whose matrices are orthogonalised before each update."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from lfmmi.support.torch_compat import foreach
from lfmmi.training.hardware import has_fast_bf16

# Each maps the singular values by x -> ax + bx^3 + cx^5. The first is the minimax fit to 1 over
# [0.015, 1], and each later one over the range that the one before leaves. The values end near 1,
# which trains as well as exactly 1.
_POLYNOMIALS = ((7.754, -21.573, 15.278), (3.368, -2.432, 0.473), (2.384, -1.693, 0.397))
_ADAM_RMS = 0.2  # Of a typical AdamW update. Matching it lets the two share a learning rate.
_has_fast_bf16 = cache(has_fast_bf16)


class Muon(torch.optim.Optimizer):
    """Muon for matrices and convolution kernels, and AdamW for vectors, in one optimiser.

    `torch.optim.Muon` takes only two-dimensional parameters, and one at a time.

    Args:
        momentum: Nesterov's, for the matrices.
        betas: AdamW's, for the vectors; and so is `eps`.
    """

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[dict[str, Any]],
        lr: float = 3e-3,
        weight_decay: float = 0.0,
        momentum: float = 0.9,
        betas: tuple[float, float] = (0.9, 0.98),
        eps: float = 1e-8,
    ) -> None:
        if len(betas) != 2 or not all(0 <= decay < 1 for decay in (momentum, *betas)):
            raise ValueError("momentum and the two betas must be from 0 to below 1")
        settings = {"momentum": momentum, "betas": tuple(betas), "eps": eps}
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, **settings})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                self._update(group)
        return loss

    def _update(self, group: dict[str, Any]) -> None:
        trained = [parameter for parameter in group["params"] if parameter.grad is not None]
        if not trained:
            return
        foreach.mul_(trained, 1 - group["lr"] * group["weight_decay"])
        vectors, matrices_by_shape = [], defaultdict(list)
        for parameter in trained:
            if parameter.dim() > 1:
                matrices_by_shape[parameter.shape].append(parameter)
            else:
                vectors.append(parameter)
        for matrices in matrices_by_shape.values():
            self._muon(matrices, group)
        if vectors:
            self._adam(vectors, group)

    def _muon(self, parameters: list[Any], group: dict[str, Any]) -> None:
        """The parameters have one shape, so they are orthogonalised as a batch."""
        first, momentum = parameters[0], group["momentum"]
        gradients = [parameter.grad for parameter in parameters]
        averages = [self._average(parameter, "exp_avg") for parameter in parameters]
        foreach.lerp_(averages, gradients, 1 - momentum)
        matrices = torch.stack(foreach.lerp(gradients, averages, momentum)).flatten(2)
        updates = orthogonalize(matrices.to(_quick_dtype(first))).to(first.dtype)
        rate = group["lr"] * _ADAM_RMS * max(matrices.shape[1:]) ** 0.5
        foreach.add_(parameters, updates.unflatten(2, first.shape[1:]).unbind(), alpha=-rate)

    def _adam(self, parameters: list[Any], group: dict[str, Any]) -> None:
        first, second = group["betas"]
        steps = [self._next_step(parameter) for parameter in parameters]
        gradients = [parameter.grad for parameter in parameters]
        means = [self._average(parameter, "exp_avg") for parameter in parameters]
        squares = [self._average(parameter, "exp_avg_sq") for parameter in parameters]
        foreach.lerp_(means, gradients, 1 - first)
        foreach.lerp_(squares, foreach.mul(gradients, gradients), 1 - second)
        spreads = foreach.sqrt(foreach.div(squares, [1 - second**step for step in steps]))
        foreach.add_(spreads, group["eps"])
        rates = [-group["lr"] / (1 - first**step) for step in steps]
        foreach.addcdiv_(parameters, means, spreads, rates)

    def _next_step(self, parameter: Tensor) -> int:
        state = self.state[parameter]
        state["step"] = state.get("step", 0) + 1
        return state["step"]

    def _average(self, parameter: Tensor, name: str) -> Tensor:
        state = self.state[parameter]
        if name not in state:
            state[name] = torch.zeros_like(parameter)
        return state[name]


def orthogonalize(matrices: Tensor) -> Tensor:
    """(batch, rows, columns) with the same singular vectors, and singular values near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT.contiguous() if tall else matrices
    gram = x @ x.mT
    # The Gram matrix's norm bounds the largest singular value more tightly than the matrix's own.
    scale = 1 / torch.linalg.matrix_norm(gram.double(), keepdim=True).clamp(min=1e-30)
    x, gram = x * scale.sqrt().to(x.dtype), gram * scale.to(x.dtype)
    for index, (a, b, c) in enumerate(_POLYNOMIALS):
        gram = x @ x.mT if index else gram
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        polynomial.diagonal(dim1=1, dim2=2).add_(a)
        x = polynomial @ x
    return x.mT.contiguous() if tall else x


def _quick_dtype(parameter: Tensor) -> torch.dtype:
    """bfloat16 is precise enough, but very slow where it is emulated."""
    quick = parameter.dtype == torch.float32 and _has_fast_bf16(parameter.device.type)
    return torch.bfloat16 if quick else parameter.dtype
