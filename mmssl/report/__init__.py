"""What a run tells its user, as text and as a page. Nothing here imports torch."""
