"""Heads that turn features into logits and an OOD score, and their training."""
