"""The release, which is known even where a checkout is run without being installed."""

RELEASE = "0.1.0"
