defaults:
  - encoder: tdnnf
  - _self_

kind: ctc
ctc_topology: standard  # Or simplified.
backend: auto
