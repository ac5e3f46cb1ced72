defaults:
  - _self_
  - data: digits
  - trainer: default

checkpoints: ???  # A list. The first is the starting point.
out: ???
cache_dir: runs/cache
imports: []  # Modules of your own, which register encoders or features.
loader:
  train_subset: 200  # How many training utterances judge an average and give its statistics.
