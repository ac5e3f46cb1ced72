# A class of your own, from `lfmmi.models.register_model`. Its arguments are further keys, as in
# `model.NAME=VALUE`.
defaults:
  - encoder: tdnnf
  - _self_

kind: ???  # The name that the class was registered under.
