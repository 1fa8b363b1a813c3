"""Checkpoints: read without running their code, written whole, and converted from the detectors' authors."""
