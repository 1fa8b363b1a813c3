"""Step 1: images to detections."""
