"""Using a trained model: from audio or network outputs to words, times and scores."""
