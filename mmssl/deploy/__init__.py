"""Using a run's weights without the run: loading, predicting, drawing and ONNX."""
