"""Metrics and timings of any predictor."""
