# @package _global_
# `mini_librispeech_small`, with nothing that waits for the end of an utterance.
defaults:
  - mini_librispeech_small

features:
  normalize: running_mean
augment:  # Without the utterance's mean to tell it of the speaker, it needs more than 28 voices.
  freq_warp: 70
  pitch_shift: 5
  freq_masks: 1
model:
  encoder:
    front_end: pooled
    strides: [1, 1, 1, 1, 2, 2, 2, 2, 2, 2]
    look_ahead: 10  # 300 ms, and the convolutions in front take 28 ms more.
    utterance_mean: false
optim:
  weight_decay: 0.15
decode:
  max_active: 4000  # The search is most of a stream's cost.
  lm_weight: 1.1
  silence_penalty: 2.0
trainer:
  max_epochs: 23  # Pooling makes an epoch dearer.
