# @package _global_
# mini_librispeech_small, with nothing that waits for the end of an utterance.
defaults:
  - mini_librispeech_small

ensemble: null  # A second network would double the cost of each stream's scores.
features:
  normalize: running_mean
model:
  encoder:
    strides: [1, 1, 1, 1, 1, 2, 2, 2, 2, 2]
    look_ahead: 9  # 270 ms, and the convolutions in front take 28 ms more.
    utterance_mean: false
