"""The deployable chain of modules, and the files made of it."""
