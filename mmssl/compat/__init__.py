"""Workarounds for the OpenMMLab stack. Each names the fault that it works around."""
