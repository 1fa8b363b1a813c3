"""The plan of stages, their configs, labelling and the run folder."""
