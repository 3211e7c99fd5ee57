"""The chain of modules that trains and ships."""
