"""Reading and editing an MMEngine config."""
