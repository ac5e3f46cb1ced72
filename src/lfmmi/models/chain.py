"""An encoder trained with lattice-free MMI."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from lfmmi.batch import Batch
from lfmmi.errors import InputError
from lfmmi.graphs.graph import Graph
from lfmmi.losses.chain import SCORE_LIMIT, ChainLoss
from lfmmi.losses.denominator import Denominator
from lfmmi.losses.likelihood import log_likelihood
from lfmmi.losses.objective import Objective
from lfmmi.models.base import Model, Outputs
from lfmmi.models.encoders.base import Encoder
from lfmmi.models.encoders.packing import FrameNorm, Packing


class Head(nn.Sequential):
    """(rows, dim) to (rows, classes)."""

    def __init__(self, dim: int, num_classes: int) -> None:
        linear = nn.Linear(dim, num_classes)
        # From flat scores, the first alignments come from the graphs alone.
        nn.init.zeros_(linear.weight)
        nn.init.zeros_(linear.bias)
        super().__init__(FrameNorm(dim, affine=False), linear)


class ChainModel(Model):
    """An encoder with linear output layers, trained with LF-MMI. It is `model=chain`.

    Each named output has one layer for the LF-MMI loss, and a second, `<name>-xent`, for the
    cross-entropy loss that regularises it.

    Args:
        imported: the graphs came from another toolkit. Their numerators are composed with its
            normalisation FST, so the denominator takes the stationary boundary, as it does for
            chunks. Whole utterances from our own `Lang` take the graph's.
        outputs: each output's name and its weight in the loss. The first is decoded.
        boost: boosted MMI's factor, as in `ChainLoss`. Validation is not boosted.
    """

    supervision = "numerators"
    searches = ("graph",)
    trains_on_chunks = True

    def __init__(
        self,
        encoder: Encoder,
        num_classes: int,
        denominator: Graph,
        imported: bool,
        *,
        outputs: Mapping[str, float] | None = None,
        leaky_hmm_coefficient: float = 0.1,
        l2_regularize: float = 5e-5,
        xent_regularize: float = 0.1,
        out_of_range_regularize: float = 0.01,
        boost: float = 0.0,
        backend: str = "auto",
    ) -> None:
        super().__init__(encoder)
        self.weights = dict(outputs or {"output": 1.0})
        if any("." in name or name.endswith("-xent") for name in self.weights):
            raise InputError("A name in model.outputs may not hold a dot or end in -xent.")
        self.imported = imported
        self.backend = backend
        self.xent_regularize = xent_regularize
        self.heads = nn.ModuleDict()
        for name in [*self.weights, *(f"{name}-xent" for name in self.weights)]:
            self.heads[name] = Head(encoder.output_dim, num_classes)
            self.heads[name].requires_grad_(name in self.weights or xent_regularize > 0)

        def loss(boundary: Literal["stationary", "graph"], clamp: float | None) -> ChainLoss:
            return ChainLoss(
                Denominator(
                    denominator,
                    leaky_hmm_coefficient=leaky_hmm_coefficient,
                    boundary=boundary,
                    clamp=clamp,
                    backend=backend,
                ),
                l2_regularize=l2_regularize,
                xent_regularize=xent_regularize,
                out_of_range_regularize=out_of_range_regularize,
                boost=boost,
            )

        self.chunk_loss = loss("stationary", SCORE_LIMIT)
        self.utterance_loss = self.chunk_loss if imported else loss("graph", SCORE_LIMIT)
        # Only the denominator clips, so a score beyond the limit would flatter the objective.
        self.unclipped_chunk_loss = loss("stationary", None)
        self.unclipped_utterance_loss = (
            self.unclipped_chunk_loss if imported else loss("graph", None)
        )
        self.exact_denominator = Denominator(
            denominator, leaky_hmm_coefficient=0.0, boundary="graph", clamp=None, backend=backend
        )

    @property
    def output_names(self) -> list[str]:
        return list(self.weights)

    def infer(self, batch: Batch) -> Outputs:
        encoded, lengths = self.encode(batch)
        packing = Packing(lengths, encoded.shape[1], encoded.device)
        rows = packing.pack(encoded)
        # An unweighted cross-entropy head runs too, so that its batch statistics stay current.
        others = {name: packing.unpack(head(rows).float()) for name, head in self.heads.items()}
        for name in self.weights:
            others[f"{name}-xent"] = others[f"{name}-xent"].log_softmax(-1)
        return Outputs(others[next(iter(self.weights))], lengths, others)

    def objectives(self, outputs: Outputs, batch: Batch) -> dict[str, Objective]:
        assert batch.numerators is not None
        is_whole = batch.frame_weights is None
        if self.training or outputs.scores.requires_grad:
            loss = self.utterance_loss if is_whole else self.chunk_loss
        else:
            loss = self.unclipped_utterance_loss if is_whole else self.unclipped_chunk_loss
        objectives = {}
        for name, weight in self.weights.items():
            objective = objectives[name] = loss(
                outputs.others[name],
                outputs.lengths,
                batch.numerators,
                xent_scores=outputs.others[f"{name}-xent"] if self.xent_regularize else None,
                frame_weights=batch.frame_weights,
            )
            objective.loss = objective.loss * weight
            if not self.xent_regularize:
                objective.terms.pop("xent", None)
        return objectives

    def describe_memory(self, batch_size: int, frames: int) -> str | None:
        denominator = self.utterance_loss.denominator
        graph, memory = denominator.graph, denominator.working_memory(batch_size, frames)
        return (
            f"Denominator: {graph.num_states} states, {graph.num_arcs} arcs; an estimated "
            f"{math.ceil(memory / 1e6)} MB for the largest batch."
        )

    def log_posterior(self, outputs: Outputs, batch: Batch, objective: Objective) -> Tensor:
        assert batch.numerators is not None
        scores, lengths = outputs.scores, outputs.lengths
        numerator = log_likelihood(scores, lengths, batch.numerators, backend=self.backend)
        posterior = numerator - self.exact_denominator(scores, lengths)
        return torch.where(objective.valid, posterior, objective.log_prob)

    def frame_scores(self, outputs: Outputs) -> Tensor:
        """(batch, frames, classes) log occupancies, from the denominator's forward-backward.

        The raw scores are no posteriors: they mean something only along the graph's paths.
        """
        with torch.inference_mode(False), torch.enable_grad():
            scores = outputs.scores.detach().clone().requires_grad_()
            total = self.utterance_loss.denominator(scores, outputs.lengths.clone())
            (occupancy,) = torch.autograd.grad(total.sum(), scores)
        return occupancy.log()

    def ensemble_weights(self, members: Sequence[Model]) -> dict[str, Tensor]:
        states = [member.state_dict() for member in members]
        weights: dict[str, Tensor] = {}
        for name in self.state_dict():
            parts = [state[name] for state in states]
            if name.startswith("encoder."):
                within = name.removeprefix("encoder.")
                for index, part in enumerate(parts):
                    weights[f"encoder.members.{index}.{within}"] = part
            elif not name.startswith("heads."):
                raise InputError(f"ensemble cannot average {name}. Set ensemble=null.")
            elif name.endswith((".running_mean", ".running_var")):
                weights[name] = torch.cat(parts)
            elif name.endswith(".weight"):
                weights[name] = torch.cat(parts, dim=1) / len(parts)
            else:
                weights[name] = torch.stack(parts).double().mean(0).to(parts[0].dtype)
        return weights

    def why_no_perplexity(self) -> str | None:
        if self.imported:
            return "imported numerators need not be part of the denominator with the same weights"
        return None
