"""Plumbing that knows nothing of speech: settings, registries, progress and the JIT compiler."""
