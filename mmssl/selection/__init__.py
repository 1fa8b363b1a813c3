"""Choosing thresholds, images and boxes. Nothing here imports torch."""
