"""The token sequences that training allows: those of one sentence, and of the denominator."""
