# A transducer (RNN-T): a joiner combines each frame with a predictor's view of the tokens so far.
defaults:
  - encoder: tdnnf
  - _self_

kind: transducer
predictor: stateless  # stateless sees only the latest `context` tokens, and lstm sees them all.
predictor_dim: 128  # The width of the predictor.
context: 2  # How many of the latest tokens a stateless predictor sees.
lstm_layers: 1  # The number of layers of an LSTM predictor.
predictor_dropout: 0.2  # The dropout rate on the predictor's output.
joint_dim: 128  # The width of the joiner, to which the time and memory of the loss are proportional.
ctc_weight: 0.3  # The weight of an auxiliary CTC loss on the encoder. 0 leaves it out.
# Train with the pruned loss, on so many positions in the text at each frame. 5 is usual. With null,
# training sums over all alignments, as validation always does.
prune_range: null
prune_warmup: 2000  # The number of batches over which the pruned loss takes over from the simple one.
backend: auto
