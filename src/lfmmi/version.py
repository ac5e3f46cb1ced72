"""The release, which is known even where a checkout is run without being installed."""

RELEASE = "0.2.0"
