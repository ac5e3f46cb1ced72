defaults:
  - encoder: tdnnf
  - _self_

kind: transducer
predictor: stateless  # Or lstm, which sees every token so far.
predictor_dim: 128
context: 2  # The tokens that a stateless predictor sees.
lstm_layers: 1  # Of an LSTM predictor.
predictor_dropout: 0.2  # On its output.
joint_dim: 128
ctc_weight: 0.3  # Of an auxiliary CTC loss on the encoder. 0 leaves it out.
backend: auto
