"""Scoring detections. Only `metric` imports torch."""
