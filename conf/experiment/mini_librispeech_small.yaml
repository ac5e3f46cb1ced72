# @package _global_
# LF-MMI on Mini LibriSpeech, five hours of read speech. It takes under an hour on two CPU cores
# that have bfloat16 instructions.
defaults:
  - override /data: mini_librispeech
  - override /model: chain
  - override /optim: muon
  - override /scheduler: linear

ensemble: 2  # A network for each core.
data:
  val_fraction: 0  # Five hours leave none to spare, and nothing is chosen during the run.
lang:
  g2p: true
  context: biphone
  biphone_min_count: 300  # This and the next keep the heads and the denominator cheap.
  phone_lm_extra_states: 200
features:
  normalize: mean  # Of the whole utterance, so the model does not stream.
augment:
  speeds: [0.9, 0.95, 1.0, 1.05, 1.1]
  freq_warp: 70  # This and the next two make more voices out of the corpus's 28.
  pitch_shift: 5
  time_warp: 0.6
  freq_masks: 1
  time_masks_per_second: 1.5
loader:
  max_frames: 8000
  allowed_lengths: 24  # oneDNN compiles a kernel for each shape, and remembers only so many.
model:
  encoder:
    dim: 384
    bottleneck: 96
    strides: [1, 1, 1, 1, 1, 1, 2, 2, 2, 2]
    dropout: 0.1
    front_end: pooled
    utterance_mean: true
    semi_orthogonal: false
optim:
  lr: 6.0e-3
  warmup: 0.03
  weight_decay: 0.15
decode:
  lm: corpus
  max_active: 7000
  insertion_penalty: 1.25
  lm_weight: 0.95
  silence_penalty: 1.0
save:
  keep_epochs: 3
trainer:
  max_epochs: 30
  precision: auto
  check_val_every_n_epoch: 5
