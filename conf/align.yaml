defaults:
  - _self_
  - data: digits

checkpoint: ???
audio: null  # One file, with its `text`, instead of the test set of `data`.
text: null
out_dir: runs/align-${overrides_digest:}
imports: []  # Modules of your own, which register encoders or features.
device: cpu
