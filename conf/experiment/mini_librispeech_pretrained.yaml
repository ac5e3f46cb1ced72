# @package _global_
# LF-MMI on Mini LibriSpeech, on top of the frozen encoder of whisper-base.
defaults:
  - override /data: mini_librispeech
  - override /model: chain
  - override /model/encoder: pretrained
  - override /optim: muon
  - override /scheduler: linear

ensemble: 2  # One set of new layers for each core.
data:
  val_fraction: 0
lang:
  g2p: true
  context: biphone
  biphone_min_count: 300
  word_initial_min_count: 20
  homophone_min_count: 15
  phone_lm_extra_states: 1000
augment:
  speeds: [1.0]  # Each further speed is another pass of Whisper, and 1 GB of cache.
loader:
  max_frames: 4000
  allowed_lengths: 24  # oneDNN compiles a kernel for each shape, and remembers only so many.
model:
  encoder:
    name: openai/whisper-base
    frozen: true
    subsampling: 2
    dim: 384
    time_mask: 0.3
    input_dropout: 0.45
    dropout: 0.3
optim:
  lr: 6.0e-3
  weight_decay: 0.25
  warmup: 0.03
decode:
  lm: corpus
  max_active: 7000
  beam: 18.0
  lm_weight: 1.2
  insertion_penalty: 1.0
save:
  keep_epochs: 2
trainer:
  max_epochs: 8
  precision: auto
  check_val_every_n_epoch: 4
