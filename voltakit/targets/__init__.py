"""The formats that a classifier is written in, and the kits that run them."""
