"""From data to a trained Classifier."""
