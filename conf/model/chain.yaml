defaults:
  - encoder: tdnnf
  - _self_

kind: chain
outputs: null  # Names and loss weights, such as {main: 1, extra: 0.5}. Null: one, named output.
leaky_hmm_coefficient: 0.1
l2_regularize: 5.0e-5
xent_regularize: 0.1
out_of_range_regularize: 0.01
backend: auto  # Or triton, cpu, reference.
