"""Which utterances go into which batch, and the processes that load them."""
