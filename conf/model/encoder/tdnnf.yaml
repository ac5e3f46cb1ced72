kind: tdnnf
dim: 256
bottleneck: 64
strides: [1, 1, 1, 2, 2, 2]  # One a block: how many output frames it looks back and ahead.
channels: 32  # Of the two convolutions in front.
dropout: 0.15
subsampling: 3
