"""Composing settings and launching jobs with Hydra."""
