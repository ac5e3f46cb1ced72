"""Time every command and Python entry point. docs/performance.md describes the method."""
