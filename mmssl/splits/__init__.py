"""Folds and groups of labelled images."""
