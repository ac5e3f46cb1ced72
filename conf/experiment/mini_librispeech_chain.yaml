# @package _global_
# Sized for one GPU. Not yet trained at full size, so the settings are untuned.
defaults:
  - override /data: mini_librispeech
  - override /model: chain

lang:
  context: biphone
loader:
  max_frames: 15000
  workers: 2
model:
  encoder:
    dim: 768
    bottleneck: 96
    strides: [1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1]
optim:
  lr: 2.0e-3
decode:
  lm: corpus
  max_active: 7000
trainer:
  max_epochs: 60
  check_val_every_n_epoch: 10
