defaults:
  - encoder: tdnnf
  - _self_

kind: transducer
predictor: stateless  # Or lstm.
predictor_dim: 128
context: 2  # The tokens that a stateless predictor sees.
lstm_layers: 1
predictor_dropout: 0.2
joint_dim: 128
ctc_weight: 0.3  # Of an auxiliary CTC loss on the encoder.
backend: auto
