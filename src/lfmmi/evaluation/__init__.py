"""What an evaluation stores for each utterance, and the metrics made from it without a model."""
