"""The optimiser and its learning-rate schedule."""

import math
from dataclasses import dataclass

import torch
from torch import nn

from lfmmi.errors import InputError


@dataclass(frozen=True)
class OptimConfig:
    """AdamW on one cycle. `conf/optim/adamw.yaml` explains the settings."""

    lr: float = 3e-3
    weight_decay: float = 0.1
    warmup: float = 0.15
    final_lr_scale: float = 0.01
    max_bad_steps: int = 20

    def __post_init__(self) -> None:
        if not (self.lr > 0 and self.weight_decay >= 0 and self.max_bad_steps > 0):
            raise InputError("optim needs lr > 0, weight_decay >= 0 and max_bad_steps > 0.")
        if not (0 <= self.warmup < 1 and 0 <= self.final_lr_scale <= 1):
            raise InputError("optim.warmup and optim.final_lr_scale are fractions, from 0 to 1.")

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        groups = [
            {"params": [p for p in trained if p.dim() > 1], "weight_decay": self.weight_decay},
            {"params": [p for p in trained if p.dim() <= 1], "weight_decay": 0.0},
        ]
        return torch.optim.AdamW(groups, lr=self.lr, betas=(0.9, 0.98), foreach=True)

    def apply(self, optimizer: torch.optim.Optimizer, progress: float) -> float:
        """Set and return the learning rate. Today's settings replace a restored optimiser's."""
        matrices, vectors = optimizer.param_groups
        matrices["weight_decay"] = self.weight_decay
        matrices["lr"] = vectors["lr"] = rate = self.rate(progress)
        return rate

    def rate(self, progress: float) -> float:
        """The learning rate when this fraction of training is done.

        Being a function of progress alone, it has no state to save, and suits a run that resumes
        on another number of ranks.
        """
        if progress < self.warmup:
            rise = progress / self.warmup
        else:
            rise = (1 + math.cos(math.pi * (progress - self.warmup) / (1 - self.warmup))) / 2
        return self.lr * (self.final_lr_scale + (1 - self.final_lr_scale) * rise)
