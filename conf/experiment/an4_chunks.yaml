# @package _global_
# Regular LF-MMI, on the alignments of an an4_phone_lm run.
defaults:
  - an4_phone_lm

chunks:
  frames: 150
  checkpoint: ???
trainer:
  max_epochs: 10  # An epoch of chunks covers all three speeds.
