"""Weighted acceptors over score columns, alone and in batches."""
