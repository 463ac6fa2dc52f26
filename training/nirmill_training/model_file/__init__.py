"""From fitted estimators to the single float64 ONNX file."""
