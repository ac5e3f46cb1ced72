"""N-gram language models: the automaton, ARPA files, estimating, pruning and mixing."""
