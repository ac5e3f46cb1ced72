# @package _global_
# What data=digits changes outside its own section. Ten digits are learnt in a few epochs.
loader:
  max_frames: 5000
trainer:
  max_epochs: 10
