"""Annotations, pools, results and images, read and written. Nothing here imports torch."""
