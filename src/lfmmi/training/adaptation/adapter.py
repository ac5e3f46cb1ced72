"""Self-training on one speaker: decode, train on the hypotheses, and undo it all afterwards.

The hypotheses know more than the network does, since the lexicon and the LM chose them. The network
hears its input masked, so it cannot get by with what it does already.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lfmmi.errors import InputError
from lfmmi.metrics.edits import Errors
from lfmmi.models.base import Model, Outputs
from lfmmi.models.checkpoint import System
from lfmmi.models.description import Description
from lfmmi.models.encoders.base import Encoder
from lfmmi.recognizer.searches import Search
from lfmmi.recognizer.searches.graph_config import GraphConfig
from lfmmi.support.arrays import Floats
from lfmmi.support.progress import logged_progress
from lfmmi.support.torch_compat import AnyBatchNorm
from lfmmi.training.adaptation.perturbation import perturbed
from lfmmi.training.adaptation.pseudo_labels import Segment, batch_of, segments_of
from lfmmi.training.hardware import has_fast_bf16
from lfmmi.training.muon import Muon

MIN_SPEECH_SECONDS = 60
MAX_SPEECH_SECONDS = 1800  # It bounds the time and memory of one speaker.
PASSES = 3  # With more, a good model learns its own errors.
BATCH_SECONDS = 15
LEARNING_RATE = 0.013  # Muon's at the start, as a share of the size of a typical weight.
# Masks make the network less sure of itself, which would give the LM too much say in the second
# pass. Scaling the scores down in the loss makes it learn scores that are so much larger.
ACOUSTIC_SCALE = 0.8
# Where the LM overrules the audio wrongly, the hypothesis teaches a wrong sound.
LM_WEIGHT_FACTOR = 0.8
_LATTICE_BEAM = 6.0
_CHECKED_SEGMENTS = 4


def check_can_adapt(description: Description) -> None:
    if not isinstance(description, System):
        raise InputError(
            "An exported model cannot be trained, so it cannot adapt. Give its checkpoint."
        )
    if not (description.model.takes_audio and description.model.scores_classes):
        raise InputError(
            f"Only chain and CTC models adapt, and this is a model={description.spec['kind']}. "
            "Use it without adaptation."
        )
    if description.lang is None:
        raise InputError(
            "A model trained on imported graphs cannot turn its hypotheses into numerators, so it "
            "cannot adapt. Use it without adaptation."
        )


class SpeakerAdapter:
    """Changes a model's weights in place, so nothing else may use the model meanwhile.

    Attributes:
        why_not: the reason that the latest speaker was not adapted to, if so.
    """

    def __init__(self, description: Description, search: Search[Any]) -> None:
        check_can_adapt(description)
        assert isinstance(description, System)
        self._system, self._model, self._search = description, description.model, search
        self.why_not = ""
        if isinstance(config := search.config, GraphConfig):
            # Confidences need a lattice, whatever the second pass does without.
            self._search = search.varied(
                lm_weight=LM_WEIGHT_FACTOR * config.lm_weight, lattice_beam=_LATTICE_BEAM
            )

    @contextmanager
    def adapted_to(self, utterances: Iterable[Floats]) -> Iterator[bool]:
        """Within the block the model is adapted, or else it gives False and sets `why_not`.

        The outcome depends only on the original weights and `utterances`, each (frames, dims).
        """
        segments = self._labelled(self._take(utterances))
        if sum(segment.speech_seconds for segment in segments) < MIN_SPEECH_SECONDS:
            self.why_not = (
                f"there are under {MIN_SPEECH_SECONDS} seconds of speech in words that the model "
                "can train on"
            )
            yield False
            return
        weights = _adapted_weights(self._model)
        original = [weight.detach().clone() for weight in weights]
        try:
            self._train(weights, segments)
            if not (is_adapted := self._still_hears(segments)):
                self.why_not = "adapting made the model lose most of its words"
                _restore(weights, original)
            yield is_adapted
        finally:
            _restore(weights, original)

    def _still_hears(self, segments: list[Segment]) -> bool:
        """Whether a few segments keep half of their words. A run that diverged loses them."""
        sample = segments[:: -(-len(segments) // _CHECKED_SEGMENTS)]
        search, errors = self._search.words_only(), Errors()
        for segment in sample:
            heard = search.decode_one(self._system.network.scores(segment.features))
            errors += Errors.between(segment.words, [word.label for word in heard.words])
        return errors.total <= errors.length / 2

    def _take(self, utterances: Iterable[Floats]) -> list[Floats]:
        """Those to learn from: none if they are too short to be worth a first pass."""
        taken, seconds = [], 0.0
        for features in utterances:
            taken.append(features)
            seconds += len(features) * self._system.features.frame_shift
            if seconds >= MAX_SPEECH_SECONDS:
                break
        return taken if seconds >= MIN_SPEECH_SECONDS else []

    def _labelled(self, utterances: Sequence[Floats]) -> list[Segment]:
        segments: list[Segment] = []
        for features in utterances:
            heard = self._search.decode_one(self._system.network.scores(features))
            segments += segments_of(self._system, features, heard)
        return segments

    def _train(self, weights: list[nn.Parameter], segments: list[Segment]) -> None:
        model, device = self._model, weights[0].device
        random = np.random.default_rng(0)
        batches = [batch for _ in range(PASSES) for batch in self._batches(segments, random)]
        optimizer, rate = Muon(weights), LEARNING_RATE * _typical_size(weights)
        advance = logged_progress("Adapting to a speaker", len(batches), "updates")
        with _training(model, device):
            for step, batch in enumerate(batches):
                optimizer.param_groups[0]["lr"] = rate * (1 - step / len(batches))
                gradients = torch.autograd.grad(
                    self._loss(batch, random), weights, allow_unused=True
                )
                for weight, gradient in zip(weights, gradients, strict=True):
                    weight.grad = gradient
                optimizer.step()
                optimizer.zero_grad()
                advance(1)

    def _batches(self, segments: list[Segment], random: np.random.Generator) -> list[list[Segment]]:
        """One pass, in a random order. Segments of like lengths go together, to save padding."""
        lengths = np.array([len(segment.features) for segment in segments])
        limit = BATCH_SECONDS / self._system.features.frame_shift
        batches: list[list[Segment]] = []
        frames = limit
        for index in np.argsort(lengths * random.uniform(0.8, 1.25, len(lengths))):
            if frames + lengths[index] / 2 > limit:
                batches.append([])
                frames = 0
            batches[-1].append(segments[index])
            frames += lengths[index]
        return [batches[index] for index in random.permutation(len(batches))]

    def _loss(self, segments: list[Segment], random: np.random.Generator) -> Tensor:
        model, device = self._model, self._system.network.device
        segments = [perturbed(segment, self._system.features, random) for segment in segments]
        batch = batch_of(segments).to(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bf16(device.type)):
            outputs = model.infer(batch)
        weigh_gradients(outputs, [segment.confidences**2 for segment in segments])
        if model.supervision == "numerators":
            outputs = _scaled(outputs, model.output_names)
        return model.total(model.objectives(outputs, batch)).loss


def _adapted_weights(model: Model) -> list[nn.Parameter]:
    """All that training changes, but for a pretrained network, which needs far gentler updates."""
    pretrained = {
        weight
        for module in model.modules()
        if isinstance(module, Encoder) and module.is_pretrained
        for weight in module.pretrained_parameters()
    }
    return [
        weight for weight in model.parameters() if weight.requires_grad and weight not in pretrained
    ]


@torch.no_grad()
def _restore(weights: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for weight, value in zip(weights, values, strict=True):
        weight.copy_(value)


def _typical_size(weights: Sequence[Tensor]) -> float:
    """The root mean square of the matrices' entries."""
    matrices = [weight.detach().flatten() for weight in weights if weight.dim() > 1]
    return float(torch.cat(matrices).square().mean().sqrt())


def _scaled(outputs: Outputs, names: Sequence[str]) -> Outputs:
    others = {
        name: ACOUSTIC_SCALE * scores if name in names else scores
        for name, scores in outputs.others.items()
    }
    return Outputs(ACOUSTIC_SCALE * outputs.scores, outputs.lengths, others)


@contextmanager
def _training(model: Model, device: torch.device) -> Iterator[None]:
    """With dropout, which is seeded, and with the batch statistics as they are."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
        torch.manual_seed(0)
        model.train()
        for module in model.modules():
            if isinstance(module, AnyBatchNorm):
                module.eval()
        try:
            yield
        finally:
            model.eval()


def weigh_gradients(outputs: Outputs, frame_weights: Sequence[Floats]) -> None:
    """Scale what each output frame teaches. Each utterance's weights are stretched to fit."""
    weights = torch.zeros(*outputs.scores.shape[:2], 1)
    for row, own, length in zip(weights, frame_weights, outputs.lengths.tolist(), strict=True):
        frames = (np.arange(length) + 0.5) * len(own) / length
        row[:length, 0] = torch.from_numpy(own[frames.astype(int)])
    weights = weights.to(outputs.scores.device)
    for scores in {outputs.scores, *outputs.others.values()}:
        if scores.requires_grad and scores.shape[:-1] == weights.shape[:-1]:
            scores.register_hook(lambda gradient: gradient * weights.to(gradient.dtype))
