"""What MMEngine builds by name."""
