"""Turning a table model that someone else trained, as skl2onnx and onnxmltools write them, into a Classifier."""
