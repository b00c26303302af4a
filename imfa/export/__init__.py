"""Detectors as ONNX files, in standard operators."""
