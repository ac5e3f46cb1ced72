"""Time the losses beside Kaldi and torch. docs/performance.md describes the method."""
