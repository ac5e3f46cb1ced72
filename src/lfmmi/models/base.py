"""What a model is, and all that the rest of the package may ask of one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

import torch
from torch import Tensor, nn

from lfmmi.batch import Batch
from lfmmi.decoding.tokens.protocols import TokenLm, TransducerScorer
from lfmmi.errors import InputError
from lfmmi.lang.lang import Lang
from lfmmi.losses.objective import Objective
from lfmmi.models import network
from lfmmi.models.encoders.base import Encoder, as_encoder, call_after_step
from lfmmi.models.encoders.context import declared_context

if TYPE_CHECKING:
    from lfmmi.decoding import Hypothesis
    from lfmmi.decoding.alignment.forced import Segment


@dataclass
class Outputs:
    """The result of one pass of the network, from which every loss and every search starts.

    Attributes:
        scores: (batch, output frames, classes).
        lengths: (batch,) output frames, on the CPU.
        others: further outputs by name, each like `scores`.
    """

    scores: Tensor
    lengths: Tensor
    others: dict[str, Tensor] = field(default_factory=dict)


class SentenceLm(TokenLm, Protocol):
    """A `TokenLm` that also scores whole sentences. See `LanguageModel`."""

    def sentence_log_probs(self, sentences: Sequence[Sequence[int]]) -> list[float]: ...

    def rescore(
        self,
        n_best: Sequence[Sequence[Hypothesis]],
        *,
        lm_weight: float,
        insertion_bonus: float,
        respell: Callable[[list[int]], list[int] | None],
    ) -> list[list[Hypothesis]]: ...


class Model(nn.Module, ABC):
    """A network together with its loss. Subclass it to add a kind of model.

    A subclass writes `infer` and `objectives`. The other methods have defaults, which suit a model
    whose scores are CTC log-probabilities with the blank in column 0.

    It is built as `cls(encoder, num_classes, **options)`, where the options are the `model.*`
    settings. A model that takes no audio is given no `encoder`. If its `supervision` is
    "numerators", two more arguments follow `num_classes`: the denominator `Graph`, and whether the
    graphs were imported from Kaldi.

    Attributes:
        supervision: the field of a `Batch` that it learns from.
        takes_audio: whether it has an encoder. If so its log-probability is of a text given the
            audio, and is reported per frame; if not, of the text alone, per token.
        searches: its choices of `decode.method`. The first that suits its units is the default.
        beam_settings: the further `decode.*` keys that its `beam_search` takes.
        scores_classes: whether `Outputs.scores` has a column for each class.
        needs_frame_per_token: whether an utterance with fewer output frames than its shortest
            path is too short to train on. If not, one frame is enough.
        trains_on_chunks: whether its loss takes parts of utterances, with `frame_weights`.
    """

    supervision: ClassVar[Literal["numerators", "targets"]] = "targets"
    takes_audio: ClassVar[bool] = True
    searches: ClassVar[tuple[Literal["greedy", "beam", "graph"], ...]] = ("greedy", "beam", "graph")
    beam_settings: ClassVar[tuple[str, ...]] = ()
    scores_classes: ClassVar[bool] = True
    needs_frame_per_token: ClassVar[bool] = True
    trains_on_chunks: ClassVar[bool] = False

    encoder: Encoder

    def __init__(self, encoder: Encoder | None = None) -> None:
        super().__init__()
        if encoder is not None:
            self.encoder = as_encoder(encoder)

    @abstractmethod
    def infer(self, batch: Batch) -> Outputs:
        """Run the network."""

    @abstractmethod
    def objectives(self, outputs: Outputs, batch: Batch) -> dict[str, Objective]:
        """The objective of each named output, already weighted. The first is the one decoded."""

    def forward(self, batch: Batch) -> Objective:
        """Run the network on a batch, and return its loss."""
        return self.total(self.objectives(self.infer(batch), batch))

    def total(self, objectives: Mapping[str, Objective]) -> Objective:
        """The first objective, with the losses of the others added.

        Its `terms` are for logging: detached scalars, summed over the batch. They are the first
        objective's own, then `<name>_loss` and `<name>_<term>` of each other.
        """
        (_, first), *others = objectives.items()
        loss, terms = first.loss, dict(first.terms)
        for name, other in others:
            loss = loss + other.loss
            terms[f"{name}_loss"] = other.loss
            terms |= {f"{name}_{key}": term for key, term in other.terms.items()}
        return replace(first, loss=loss, terms={key: term.detach() for key, term in terms.items()})

    def encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return (batch, output frames, dims) and their lengths (batch,)."""
        encoder = as_encoder(self.encoder)  # A subclass may have set it itself.
        lengths = encoder.output_lengths(batch.lengths)
        encoded = encoder(batch.features, batch.lengths)
        if not torch.compiler.is_exporting():  # The lengths are then unknown.
            _check_output(encoder, encoded, batch.features.shape[1], lengths)
        return encoded, lengths

    def after_step(self, step: int) -> None:
        """Called after each update, with the number made so far. It passes this to the encoder."""
        call_after_step(self, step)

    @property
    def subsampling(self) -> int:
        """Input frames to one output frame."""
        return self.encoder.subsampling if self.takes_audio else 1

    @property
    def input_context(self) -> tuple[int, int] | None:
        """The encoder's `context`. Override it if `infer` mixes frames after the encoder."""
        return declared_context(self.encoder) if self.takes_audio else None

    @property
    def output_names(self) -> list[str]:
        """The objectives that get Kaldi's diagnostics, if the supervision is "numerators"."""
        return ["output"]

    def describe_memory(self, batch_size: int, frames: int) -> str | None:
        """A line for the log on what the loss needs for a batch of so many output frames."""
        return None

    def log_posterior(self, outputs: Outputs, batch: Batch, objective: Objective) -> Tensor:
        """(batch,) the log-probability of each transcript, from which perplexity is computed.

        `objective` is that of the first output.
        """
        return objective.log_prob

    def why_no_perplexity(self) -> str | None:
        """Why `log_posterior` is not the log of a probability, if it is not."""
        return None

    def frame_scores(self, outputs: Outputs) -> Tensor | None:
        """(batch, frames, classes), whose softmax a report plots, if the model has such scores."""
        return outputs.scores if self.scores_classes and self.takes_audio else None

    def transducer_scorer(self) -> TransducerScorer | None:
        """Its predictor and joint network, if it is a transducer. The default searches use it."""
        return None

    def greedy_search(self, scores: Tensor, lengths: Tensor) -> list[Hypothesis]:
        """Search the `scores` (batch, frames, dims) and `lengths` (batch,) of `infer`."""
        return network.greedy_search(self.transducer_scorer(), scores, lengths)

    def beam_search(
        self, scores: Tensor, lengths: Tensor, **options: Any
    ) -> list[list[Hypothesis]]:
        """Like `greedy_search`. `options` are those of `ctc_beam_search`, and `beam_settings`."""
        return network.beam_search(self.transducer_scorer(), scores, lengths, **options)

    def align_text(
        self, lang: Lang, scores: Tensor, text: str
    ) -> tuple[list[Segment], list[Segment]]:
        """The words and the tokens of `text` in one utterance's `scores` (frames, dims).

        It serves `forced=true`, and all alignment if the model does not score classes.
        """
        return network.align_text(self.transducer_scorer(), lang, scores, text)

    def ensemble_weights(self, members: Sequence[Model]) -> dict[str, Tensor]:
        """The weights of a model like this one, on an `Ensemble`, that averages their scores."""
        raise InputError(
            "ensemble is for chain models, whose scores agree in time. Set ensemble=null."
        )

    def token_lm(self) -> SentenceLm | None:
        """This model as a language model to score text and to decode with, if it is one."""
        return None


def _check_output(encoder: Encoder, encoded: Tensor, frames: int, lengths: Tensor) -> None:
    """Refuse an encoder whose output has another frame rate or width than it declares.

    The loss would otherwise read only the start of each utterance, or past its end.

    Args:
        encoded: (batch, output frames, dims), for `frames` of input.
        lengths: (batch,) output frames.
    """
    least = max(lengths.tolist(), default=0)
    most = max(least, -(-frames // encoder.subsampling))  # Its output_lengths may add frames.
    shape = tuple(encoded.shape) if isinstance(encoded, Tensor) else ()
    # A spare frame, as a convolution's padding may leave, does no harm.
    if shape[::2] != (len(lengths), encoder.output_dim) or not least <= shape[1] <= most + 1:
        raise InputError(
            f"{type(encoder).__name__} declares subsampling={encoder.subsampling} and output_dim="
            f"{encoder.output_dim}, so {frames} frames should give shape "
            f"{(len(lengths), least, encoder.output_dim)}, but it returned "
            f"{shape or 'no tensor'}. Correct those, or override its output_lengths."
        )


def scorable_targets(batch: Batch, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return a batch's frame lengths, targets and target lengths, ready for a CTC-like loss.

    Their shapes are (batch,), (batch, tokens) and (batch,). A transcript that the units cannot
    spell is given one token and no frames, so that the loss leaves it out. Left empty, it would be
    scored as silence.
    """
    assert batch.targets is not None and batch.target_lengths is not None
    targets = nn.functional.pad(batch.targets, (0, 1)).masked_fill(~batch.scorable[:, None], 1)
    return lengths * batch.scorable, targets, batch.target_lengths.masked_fill(~batch.scorable, 1)
