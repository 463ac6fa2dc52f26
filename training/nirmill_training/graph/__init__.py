"""The ONNX builder."""
