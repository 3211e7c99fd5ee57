"""The errors that users are meant to read."""

from collections.abc import Collection


class VoltakitError(Exception):
    """A problem with the input or the machine. The message gives the cause and the cure."""


class UnreadableImageError(VoltakitError):
    """One image cannot be decoded; the others may be fine."""


class UnknownEncodingError(VoltakitError):
    """A text table does not show how its letters are stored."""


class UnsuitableFileError(VoltakitError):
    """One exported file cannot serve here; another of the same run may."""


def check_choice(what: str, given: str, choices: Collection[str]) -> None:
    if given not in choices:
        raise VoltakitError(f"There is no {what} '{given}'. Choose from: {', '.join(choices)}.")
