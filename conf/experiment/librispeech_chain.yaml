# @package _global_
# LF-MMI on LibriSpeech, for GPUs of 24 GB or more. It has not been trained at full size, so the
# settings are untuned.
defaults:
  - override /data: librispeech
  - override /model: chain
  - override /optim: muon
  - override /scheduler: linear
  - override /trainer: ddp

lang:
  g2p: true
  context: biphone
features:
  dims: 80
  normalize: mean  # Of the whole utterance, so the model does not stream.
loader:
  max_frames: 40000
  workers: 4
  train_subset: 1000
model:
  encoder:  # The size of Kaldi's tdnn_1d.
    dim: 1536
    bottleneck: 160
    # Kaldi counts input frames, so its 3 is 1 here. This sees 45 each way, and Kaldi's blocks 39.
    strides: [1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]
    channels: 64
    dropout: 0.1
    utterance_mean: true
    semi_orthogonal: false
optim:
  lr: 1.0e-3
  weight_decay: 0.05
  warmup: 0.05
decode:
  lm: corpus
  max_active: 7000
  insertion_penalty: 1.0
  silence_penalty: 3.0
trainer:
  max_epochs: 15
  precision: auto
  log_every_n_steps: 100
