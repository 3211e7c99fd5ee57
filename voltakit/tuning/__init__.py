"""Tuning: a stage from one Backbone to another, on the fitting rows."""
