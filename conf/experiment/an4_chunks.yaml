# @package _global_
# Regular LF-MMI, on the alignments of an an4_chain run.
defaults:
  - an4_chain

chunks:
  frames: 150
  checkpoint: ???
trainer:
  max_epochs: 10  # An epoch of chunks covers all three speeds.
