# @package _global_
# CTC on LibriSpeech, for GPUs of 24 GB or more. It has not been trained at full size, so the
# settings are untuned.
defaults:
  - override /data: librispeech
  - override /model: ctc
  - override /model/encoder: conformer
  - override /trainer: ddp

lang:
  units: bpe
  vocab_size: 500
features:
  dims: 80
loader:
  max_frames: 40000
  workers: 4
  train_subset: 1000
model:
  encoder:
    dim: 384
    layers: 16
    heads: 6
    feedforward_dim: 1536
    kernel_size: 31
    channels: 128
    subsampling: 4
optim:
  lr: 1.0e-3
  weight_decay: 0.05
  warmup: 0.05
decode:
  lm: corpus
  lm_weight: 0.5  # A CTC model has learnt some of the language itself.
  max_active: 7000
trainer:
  max_epochs: 50
  precision: auto
  log_every_n_steps: 100
