"""Hydra: composing configs, and launching runs and sweeps. Nothing below this package knows of Hydra."""
