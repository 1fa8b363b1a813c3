"""Our detectors, the tuned path, and the masking of uncertain boxes."""
