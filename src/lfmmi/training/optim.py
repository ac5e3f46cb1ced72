"""Any optimiser and any learning-rate scheduler, from the `optim` and `scheduler` settings."""

from __future__ import annotations

import inspect
import math
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, Self

import torch
from torch import nn
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from lfmmi.errors import InputError
from lfmmi.models.encoders.base import Encoder
from lfmmi.support.settings import configured, suggestion

if TYPE_CHECKING:
    import pytorch_lightning as pl


@dataclass(frozen=True, kw_only=True)
class _Target:
    """Settings that may name a class with `_target_`, which then takes the keys that we do not."""

    target: Callable[..., Any] | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def _parse(cls, section: str, settings: Mapping[str, Any], default: Any = None) -> Self:
        ours = cls().own_settings().keys()
        target = _resolve(settings.get("_target_"), section)
        others = {k: v for k, v in settings.items() if k not in {*ours, "_target_", "_partial_"}}
        theirs = _parameters(target or default) if target or default else {}
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in theirs.values()):
            for key in others.keys() - theirs.keys():
                advice = suggestion(key, {*ours, *theirs}, f"{section}.")
                raise InputError(f"There is no setting {section}.{key}. {advice}")
        own = {key: settings[key] for key in ours & settings.keys()}
        return configured(cls, section, own | {"target": target, "arguments": others})

    def own_settings(self) -> dict[str, Any]:
        """Plain values, which name no code."""
        return {f.name: getattr(self, f.name) for f in fields(self)[len(fields(_Target)) :]}

    def _build(self, section: str, target: Callable[..., Any], first: Any, **defaults: Any) -> Any:
        taken = {key: value for key, value in defaults.items() if key in _parameters(target)}
        try:
            return target(first, **{**taken, **self.arguments})
        except (RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"The {section} settings do not suit {target}: {error}") from None


@dataclass(frozen=True, kw_only=True)
class OptimConfig(_Target):
    """The `optim.*` settings. `conf/optim/adamw.yaml` explains them."""

    lr: float = 3e-3
    weight_decay: float = 0.1
    warmup: float = 0.15
    final_lr_scale: float = 0.01
    encoder_lr_scale: float = 1.0
    freeze_encoder: float = 0.0
    max_bad_steps: int = 20

    def __post_init__(self) -> None:
        if not (self.lr >= 0 and self.weight_decay >= 0 and self.encoder_lr_scale >= 0):
            raise InputError("optim.lr, weight_decay and encoder_lr_scale cannot be negative.")
        if self.max_bad_steps < 1:
            raise InputError("optim.max_bad_steps must be at least 1.")
        fractions = (self.warmup, self.final_lr_scale, self.freeze_encoder)
        if self.warmup == 1 or not all(0 <= fraction <= 1 for fraction in fractions):
            raise InputError(
                "optim.warmup, final_lr_scale and freeze_encoder are fractions, from 0 to 1."
            )

    @classmethod
    def parse(cls, settings: Mapping[str, Any]) -> OptimConfig:
        return cls._parse("optim", settings, AdamW)

    def optimizer(self, module: nn.Module, encoder: Encoder | None, fused: bool) -> Optimizer:
        """Only matrices decay. The encoder has groups of its own if it has a rate of its own."""
        trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
        parts = [(trained, self.lr)]
        if encoder is not None and self.encoder_lr_scale != 1:
            inside = set(encoder.pretrained_parameters())
            parts = [
                ([p for p in trained if p not in inside], self.lr),
                ([p for p in trained if p in inside], self.lr * self.encoder_lr_scale),
            ]
        groups = [
            {"params": [p for p in part if (p.dim() > 1) == matrix], "lr": lr}
            | {"weight_decay": self.weight_decay if matrix else 0.0}
            for part, lr in parts
            for matrix in (True, False)
        ]
        if self.target not in (None, AdamW):
            assert self.target is not None
            return self._build("optim", self.target, groups, lr=self.lr)
        speed = {} if "foreach" in self.arguments else {"fused": fused or None}
        return self._build("optim", AdamW, groups, lr=self.lr, betas=(0.9, 0.98), **speed)


@dataclass(frozen=True, kw_only=True)
class SchedulerConfig(_Target):
    """The `scheduler.*` settings: a `shape` of ours, or a `_target_` that Lightning steps.

    Attributes:
        shape: How the learning rate falls after `optim.warmup`: `cosine`, `linear` or `constant`.
        interval: For a `_target_`: whether it advances with each `step` or each `epoch`. `null` is
            `step` only for a class that takes `total_steps`.
        frequency: For a `_target_`: how many such intervals pass between its steps.
        monitor: The metric that a `ReduceLROnPlateau` watches.
    """

    shape: Literal["cosine", "linear", "constant"] = "cosine"
    interval: Literal["step", "epoch"] | None = None
    frequency: int = 1
    monitor: str = "val/wer"

    @classmethod
    def parse(cls, settings: Mapping[str, Any]) -> SchedulerConfig:
        return cls._parse("scheduler", settings)

    def factor(self, optim: OptimConfig, done: float) -> float:
        """The share of the peak learning rate when this fraction of training is done."""
        if done < optim.warmup:
            height = done / optim.warmup
        else:
            fall = (done - optim.warmup) / (1 - optim.warmup)
            cosine = (1 + math.cos(math.pi * fall)) / 2
            height = {"cosine": cosine, "linear": 1 - fall, "constant": 1.0}[self.shape]
        return optim.final_lr_scale + (1 - optim.final_lr_scale) * height

    def for_lightning(self, optimizer: Optimizer, trainer: pl.Trainer) -> dict[str, Any]:
        """The "lr_scheduler" entry of `configure_optimizers`."""
        assert self.target is not None
        by_step = "total_steps" in _parameters(self.target)
        length = {"total_steps": trainer.estimated_stepping_batches} if by_step else {}
        scheduler = self._build("scheduler", self.target, optimizer, **length)
        interval = self.interval or ("step" if by_step else "epoch")
        plateau = isinstance(scheduler, ReduceLROnPlateau)
        # Only an epoch that validates has a new value of the metric.
        every = trainer.check_val_every_n_epoch if plateau and interval == "epoch" else 1
        return {
            "scheduler": scheduler,
            "interval": interval,
            "frequency": math.lcm(self.frequency, every or 1),
            "monitor": self.monitor if plateau else None,
        }


def can_fuse(trainer: pl.Trainer) -> bool:
    """A fused optimiser unscales fp16 gradients itself, too late to normalise and clip them."""
    scaled = getattr(trainer.precision_plugin, "scaler", None) is not None
    return trainer.strategy.root_device.type in ("cpu", "cuda") and not scaled


def clip_gradients(
    parameters: list[nn.Parameter], norm: torch.Tensor, limit: float, algorithm: str | None
) -> None:
    """Clip as Lightning would, with the total `norm` () that is already known."""
    if limit > 0 and algorithm == "value":
        nn.utils.clip_grad_value_(parameters, limit)
    elif limit > 0:
        nn.utils.clip_grads_with_norm_(parameters, limit, norm)


def _resolve(target: Any, section: str) -> Callable[..., Any] | None:
    try:
        found = pkgutil.resolve_name(target) if isinstance(target, str) else target
    except (AttributeError, ImportError, ValueError) as error:
        raise InputError(f"{section}._target_={target} cannot be imported ({error}).") from None
    if found is not None and not callable(found):
        raise InputError(f"{section}._target_={target} is not a class. Give package.module.Class.")
    return found


def _parameters(target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """All but the first, which takes the parameter groups or the optimiser."""
    return dict(list(inspect.signature(target).parameters.items())[1:])
