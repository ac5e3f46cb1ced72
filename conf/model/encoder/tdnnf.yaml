# A factorised time-delay network (TDNN-F): a stack of narrow convolutions over time. It is small
# and fast, and suits little data.
kind: tdnnf
dim: 256  # The width of each block.
bottleneck: 64  # The width of the narrow layer inside each block.
# One number for each block: how many output frames it looks back and ahead. A longer list is a
# deeper network.
strides: [1, 1, 1, 2, 2, 2]
# The most output frames that all the blocks together look ahead, which sets the delay in streaming.
# Later blocks then look only back. `null` is no limit.
look_ahead: null
channels: 32  # The channels of the two convolutions before the blocks.
dropout: 0.15  # The dropout rate.
subsampling: 3  # How many input frames there are for each output frame.
# `full_rate`, or the faster `subsampled`, in which both of the first convolutions run at the output
# frame rate. `pooled` is `subsampled` with max-pooling along frequency: a little slower, and a
# little more accurate on new speakers.
front_end: full_rate
# Each block also sees its mean over the whole utterance, which helps it adapt to the speaker. Such
# a model cannot stream.
utterance_mean: false
# Keep each bottleneck's matrix nearly orthogonal, as Kaldi does. It is not needed with
# `optim=muon`.
semi_orthogonal: true
