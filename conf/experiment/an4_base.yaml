# @package _global_
# The network and schedule that `an4_chain`, `an4_ctc` and `an4_transducer` share.
defaults:
  - override /data: an4

augment:
  speeds: [0.85, 0.9, 0.95, 1.0, 1.05, 1.1, 1.15]
loader:
  max_frames: 2500
model:
  encoder:
    dim: 192
    bottleneck: 48
    strides: [1, 1, 2, 3, 4, 6]  # Half a second each way, which takes in the neighbouring words.
    channels: 24
    dropout: 0.1
optim:
  lr: 4.0e-3
trainer:
  max_epochs: 80
