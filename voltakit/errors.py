"""The errors that users are meant to read."""


class VoltakitError(Exception):
    """A problem with the input or the machine. The message gives the cause and the cure."""


class UnreadableImageError(VoltakitError):
    """One image cannot be decoded; the others may be fine."""
