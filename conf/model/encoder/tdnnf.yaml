kind: tdnnf
dim: 256
bottleneck: 64
strides: [1, 1, 1, 2, 2, 2]  # One a block: how many output frames it looks back and ahead.
look_ahead: null  # A limit on the sum of those ahead, for streaming. Later blocks look only back.
channels: 32  # Of the two convolutions in front.
dropout: 0.15
subsampling: 3
front_end: full_rate  # Or subsampled, which is quicker: both convolutions run at the output rate.
utterance_mean: false  # Each block also sees its mean over the utterance, in place of an i-vector.
semi_orthogonal: true  # Kaldi's constraint on the bottlenecks. optim=muon does without it.
