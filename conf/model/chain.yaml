# LF-MMI, which Kaldi calls a chain model. It learns to prefer the transcript to all other likely
# sequences, and decodes with a word language model.
defaults:
  - encoder: tdnnf  # The network that reads the features.
  - _self_

kind: chain
# Several output layers, with the weight of each one's loss, such as `{main:1,extra:0.5}`. The first
# is decoded. `null` is a single one.
outputs: null
# A small probability of jumping to any state of the denominator graph in each frame. It smooths the
# loss.
leaky_hmm_coefficient: 0.1
l2_regularize: 5.0e-5  # The weight of a penalty on the squares of the network's outputs.
# The weight of a cross-entropy loss on a second output layer, which is used only in training. 0
# leaves it out.
xent_regularize: 0.1
out_of_range_regularize: 0.01  # The weight of a penalty on outputs that lie beyond -30 or 30.
boost: 0.0  # Boosted MMI: in training, wrong paths gain this much for each frame that is wrong.
# Which implementation computes the loss: `triton` on a GPU, `cpu`, or the slow float64 `reference`.
# `auto` follows the device.
backend: auto
