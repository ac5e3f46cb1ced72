"""Word n-gram language models: reading and writing ARPA files, estimating, pruning and mixing."""
