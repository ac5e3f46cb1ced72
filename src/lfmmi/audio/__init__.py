"""From a file to features: reading, resampling, filterbanks and finding pauses."""
