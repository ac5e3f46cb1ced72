kind: conformer
dim: 144
layers: 6
heads: 4
feedforward_dim: 576
kernel_size: 15
channels: 32  # Of the convolutions in front.
dropout: 0.1
subsampling: 3  # Or 4.
