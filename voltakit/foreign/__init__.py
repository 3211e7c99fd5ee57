"""Turning a model that someone else trained into a Classifier."""
