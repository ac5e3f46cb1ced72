# @package _global_
# LF-MMI on chunks of AN4, which an `an4_phone_lm` run aligns.
defaults:
  - an4_phone_lm

chunks:
  frames: 150
  checkpoint: ???
trainer:
  max_epochs: 10  # An epoch of chunks covers all three speeds.
