# @package _global_
# `an4_phone_lm`, with a small Conformer.
defaults:
  - an4_phone_lm
  - override /model/encoder: conformer

model:
  encoder:
    dim: 96
    layers: 3
    feedforward_dim: 256
    channels: 16
trainer:
  check_val_every_n_epoch: 5
