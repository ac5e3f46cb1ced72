"""Lhotse manifests and `CutSet`s."""
