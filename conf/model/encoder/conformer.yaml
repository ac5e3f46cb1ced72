# A Conformer: self-attention and convolutions. It needs more data and time than `tdnnf`.
kind: conformer
dim: 144
layers: 6  # The number of blocks.
heads: 4  # The number of attention heads.
feedforward_dim: 576  # The width of the feed-forward layers.
kernel_size: 15  # How many output frames each block's convolution spans.
channels: 32
dropout: 0.1
subsampling: 3  # How many input frames there are for each output frame: 3 or 4.
# How many output frames back each block attends. Its convolution then looks only back. For a model
# that streams, set both this and `look_ahead`, such as to 16 and 9.
look_back: null
# How many output frames ahead all the blocks together attend. `null` is the whole utterance.
look_ahead: null
