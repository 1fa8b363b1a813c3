"""Step 3: labels to weights."""
