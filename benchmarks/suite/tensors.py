"""Seeded arguments of the losses, which a peer's interpreter makes too."""

import torch

CLASSES, FRAMES, TOKENS = 500, 400, 80
TRANSDUCER_FRAMES, TRANSDUCER_TOKENS = 100, 25


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).requires_grad_()


def targets(utterances, tokens):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(1, CLASSES, (utterances, tokens), generator=generator, dtype=torch.int32)


def lengths(utterances, length):
    return torch.full((utterances,), length, dtype=torch.int32)


def ctc_arguments(utterances):
    log_probs = normal(FRAMES, utterances, CLASSES).detach().log_softmax(2).requires_grad_()
    sizes = lengths(utterances, FRAMES), lengths(utterances, TOKENS)
    return log_probs, targets(utterances, TOKENS).long(), *sizes


def rnnt_arguments(utterances):
    logits = normal(utterances, TRANSDUCER_FRAMES, TRANSDUCER_TOKENS + 1, CLASSES)
    sizes = lengths(utterances, TRANSDUCER_FRAMES), lengths(utterances, TRANSDUCER_TOKENS)
    return logits, targets(utterances, TRANSDUCER_TOKENS), *sizes


def noise(seconds, rate):
    return 1000 * normal(seconds * rate).detach()
