# @package _global_
# `mini_librispeech_small`, with nothing that waits for the end of an utterance.
defaults:
  - mini_librispeech_small

features:
  normalize: running_mean
model:
  encoder:
    strides: [1, 1, 1, 1, 2, 2, 2, 2, 2, 2]
    look_ahead: 10  # 300 ms, and the convolutions in front take 28 ms more.
    utterance_mean: false
decode:
  max_active: 4000  # The search is most of a stream's cost.
trainer:
  max_epochs: 25
