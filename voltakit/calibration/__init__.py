"""Fitting temperatures, OOD scores and thresholds on held-out outputs."""
