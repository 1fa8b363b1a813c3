"""Step 2: detections to pseudo-labels."""
