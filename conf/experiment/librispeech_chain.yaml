# @package _global_
# Sized for GPUs of 24 GB or more. Not yet trained at full size, so the settings are untuned.
defaults:
  - override /data: librispeech
  - override /model: chain
  - override /trainer: ddp

lang:
  context: biphone
features:
  dims: 80
loader:
  max_frames: 40000
  workers: 4
  train_subset: 1000
model:
  encoder:
    dim: 1536
    bottleneck: 160
    strides: [1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]
    channels: 64
    dropout: 0.1
optim:
  lr: 1.0e-3
  weight_decay: 0.05
  warmup: 0.05
decode:
  lm: corpus
  max_active: 7000
trainer:
  max_epochs: 15
  precision: bf16-mixed
  log_every_n_steps: 100
