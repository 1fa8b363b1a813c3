"""Merging several sources' boxes. Nothing here imports torch."""
