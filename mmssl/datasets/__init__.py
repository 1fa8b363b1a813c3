"""Data sets, the stage sampler and fast augmentation."""
