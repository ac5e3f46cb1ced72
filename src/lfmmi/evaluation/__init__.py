"""What an evaluation stores for each utterance, and the figures made from it without a model."""
