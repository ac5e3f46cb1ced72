# @package _global_
# Fewer epochs and larger batches for `data=digits`, since ten digits are soon learnt.
loader:
  max_frames: 5000
trainer:
  max_epochs: 10
