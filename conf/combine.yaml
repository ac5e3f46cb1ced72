defaults:
  - _self_
  - data: digits
  - trainer: default

checkpoints: ???  # A list. The first is the starting point.
out: ???
overwrite: false  # Also replace an `out` that is not a checkpoint of lfmmi's.
cache_dir: runs/cache
imports: []  # Modules of your own, which register encoders or features.
loader:
  train_subset: 200  # How many training utterances judge an average and give its statistics.
