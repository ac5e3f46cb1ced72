"""Scoring text with language models, ours and other toolkits'."""
