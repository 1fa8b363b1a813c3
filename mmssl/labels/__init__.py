"""Folds, fusion, thresholds, selection and screening. Nothing here imports torch."""
