"""What a user may say about how their data is read, where voltakit would otherwise guess."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    ignore: tuple[str, ...] = ()  # columns that are never inputs
    use: tuple[str, ...] = ()  # columns that are inputs, whatever they look like
    images: str | None = None  # the folder of the photos that a table names
    encoding: str | None = None
    header: bool = True


AS_SAVED = Reading()
