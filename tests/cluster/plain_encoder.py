"""A user's module, for `imports`: an encoder with neither batch statistics nor dropout."""

import torch

from lfmmi.models import Encoder, register_encoder


class Plain(Encoder):
    def __init__(self, input_dim):
        super().__init__()
        self.subsampling, self.output_dim = 2, 8
        self.linear = torch.nn.Linear(input_dim, 8)

    def forward(self, features, lengths):
        return self.linear(features[:, ::2]).tanh()


register_encoder("plain", Plain)
