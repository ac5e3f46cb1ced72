# The settings of `lfmmi combine`. Those without a comment mean what they do in train.yaml.
defaults:
  - _self_
  - data: digits
  - trainer: default

checkpoints: ???  # The checkpoints to average, as a list. The first is the starting point.
out: ???  # The checkpoint to write.
overwrite: false  # Also replace an `out` that is not a checkpoint of lfmmi's.
cache_dir: runs/cache
imports: []
loader:
  # How many training utterances are used to judge each average, and to recompute its batch
  # normalisation statistics.
  train_subset: 200
