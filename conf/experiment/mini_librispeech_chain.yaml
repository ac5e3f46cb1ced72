# @package _global_
# A larger `mini_librispeech_small`, for one GPU. It has not been trained at full size, so the
# settings are untuned.
defaults:
  - mini_librispeech_small

ensemble: null
data:
  val_fraction: 0.05
lang:
  biphone_min_count: 100
  phone_lm_extra_states: 2000
loader:
  max_frames: 15000
  allowed_lengths: null
  workers: 2
model:
  encoder:  # The size of Kaldi's tdnn1k.
    dim: 768
    bottleneck: 96
    # Kaldi counts input frames, so its 3 is 1 here. This sees 33 each way, and Kaldi's blocks 27.
    strides: [1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1]
    dropout: 0.15
optim:
  lr: 4.0e-3
trainer:
  max_epochs: 60
  check_val_every_n_epoch: 10
