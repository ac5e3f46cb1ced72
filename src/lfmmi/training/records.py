"""From a scored batch to what an evaluation stores."""

from collections.abc import Iterator

from lfmmi.batch import Batch
from lfmmi.checkpoint import System
from lfmmi.evaluation.examples import Example
from lfmmi.evaluation.records import Record
from lfmmi.recognizer.results import Transcription
from lfmmi.training.scoring import Scored


def records_of(
    system: System, batch: Batch, scored: Scored, decoded: list[Transcription] | None
) -> Iterator[Record]:
    lang, first = system.lang, scored.first
    log_probs, frames = first.log_prob.tolist(), first.num_frames.tolist()
    exact = log_probs if scored.log_posterior is None else scored.log_posterior.tolist()
    for row, text in enumerate(batch.texts):
        count, unknown = None, 0
        if lang is not None and batch.scorable[row]:
            if lang.spells_words:
                tokens = lang.encode(text)
                count = len(tokens)
                unknown = sum(token == lang.unknown_token for token in tokens)
            else:
                unknown = len(lang.replaced_words(text))
        yield Record(
            id=batch.ids[row],
            reference=text,
            hypothesis=None if decoded is None else decoded[row].text,
            speaker=batch.speakers[row],
            log_prob=log_probs[row],
            exact_log_prob=exact[row],
            frames=frames[row],
            tokens=count,
            unknown_tokens=unknown,
            seconds=round(int(batch.lengths[row]) * system.features.frame_shift, 3) or None,
        )


def examples_of(system: System, batch: Batch, scored: Scored, count: int) -> Iterator[Example]:
    """The posteriors of the `count` utterances whose ids come first, if the model has any."""
    outputs = scored.outputs
    scores = system.model.frame_scores(outputs)
    if scores is None:
        return
    lang = system.lang
    labels = None if lang is None else [lang.tokens[token] for token in lang.hmm.column_tokens]
    for row in sorted(range(len(batch)), key=batch.ids.__getitem__)[:count]:
        features = batch.features[row, : batch.lengths[row]]
        posteriors = scores[row, : outputs.lengths[row]].softmax(-1)
        yield Example(batch.ids[row], features.cpu().numpy(), posteriors.cpu().numpy(), labels)
