# A class given to lfmmi.models.register_model. Its options are further keys: model.NAME=VALUE.
defaults:
  - encoder: tdnnf
  - _self_

kind: ???
