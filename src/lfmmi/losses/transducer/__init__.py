"""The transducer (RNN-T) losses: full, simple and pruned. All sum over one kind of lattice."""
