"""Train and evaluate speech recognisers with lattice-free MMI and CTC."""
