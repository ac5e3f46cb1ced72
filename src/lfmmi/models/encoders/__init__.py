"""Networks from features to subsampled frames."""
