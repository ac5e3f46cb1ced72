defaults:
  - encoder: tdnnf
  - _self_

kind: chain
outputs: null  # Names and loss weights, such as {main: 1, extra: 0.5}. Null: one, named output.
leaky_hmm_coefficient: 0.1
l2_regularize: 5.0e-5
xent_regularize: 0.1
out_of_range_regularize: 0.01
boost: 0.0  # Boosted MMI: in training, wrong paths gain this much for each frame that is wrong.
backend: auto  # Or triton, cpu, reference.
