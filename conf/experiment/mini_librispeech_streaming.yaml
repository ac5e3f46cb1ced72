# @package _global_
# `mini_librispeech_small`, with nothing that waits for the end of an utterance.
defaults:
  - mini_librispeech_small

features:
  normalize: running_mean
augment:
  freq_masks: 0
  time_masks_per_second: 1.0
model:
  xent_regularize: 0.04
  encoder:
    strides: [1, 1, 1, 1, 2, 2, 2, 2, 2, 2]
    look_ahead: 10  # 300 ms, and the convolutions in front take 28 ms more.
    utterance_mean: false
decode:
  max_active: 4000  # A wider search costs more, and finds almost no better words.
  lm_weight: 1.1
  silence_penalty: 0.7
trainer:
  max_epochs: 25
