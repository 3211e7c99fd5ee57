"""Backbones, feature extraction and the feature cache."""
