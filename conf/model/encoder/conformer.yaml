kind: conformer
dim: 144
layers: 6
heads: 4
feedforward_dim: 576
kernel_size: 15
channels: 32  # Of the convolutions in front.
dropout: 0.1
subsampling: 3  # Or 4.
# Set both, such as to 16 and 9, for a model that streams. They count output frames.
look_back: null  # How far back each block attends. Its convolution then looks only back.
look_ahead: null  # How far ahead the blocks attend in all.
