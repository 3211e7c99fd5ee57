"""The bytes of a file, gzipped or not, as text."""

import gzip
import io
import logging
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from voltakit.errors import UnknownEncodingError, VoltakitError
from voltakit.wording import first_line

logger = logging.getLogger(__name__)

# In order of trust. Left to rank encodings itself, the library takes short UTF-8 for a code page.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
# Almost any bytes are valid Windows-1252, but no Western word is all accents or has a sign such as ³ in its middle.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}|[^\w\x80-\xff][\xc0-\xff]{2,3}[^\w\x80-\xff]|[a-z][\xb3\xb9\xbf][a-z]")
_BLOCK = 1 << 23
_CURE = "Save it as CSV UTF-8, or name its encoding with --encoding, such as cp1252, cp1251, shift_jis or gbk."


def read_blocks(path: Path, encoding: str | None) -> Iterator[str]:
    """The text in blocks of whole lines, with one kind of line end."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            encoding = encoding or _detect(stream, path)
            with io.TextIOWrapper(stream, encoding) as text:
                while block := text.read(_BLOCK) + text.readline():
                    if "\0" in block:
                        raise UnicodeError("binary content")
                    yield block.removeprefix("\ufeff")
    except LookupError as error:
        raise VoltakitError(f"There is no text encoding {encoding!r}. {_CURE}") from error
    except UnicodeError as error:
        raise VoltakitError(f"{path} is not text in the encoding {encoding!r}. {_CURE}") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise VoltakitError(f"{path} cannot be unpacked ({first_line(error)}). Copy or download it again.") from error


def _detect(stream: io.BufferedIOBase, path: Path) -> str:
    start = stream.read(_BLOCK)
    if rest := stream.readline():
        start += rest + bytes(-len(rest) % 4)  # whole characters in UTF-16 and UTF-32 too
    stream.seek(0)
    if start.isascii():
        return "utf-8"
    import charset_normalizer  # plain ASCII never waits for it

    fitting = charset_normalizer.from_bytes(
        start, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    best = min(fitting, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if best is None or (best.encoding == "cp1252" and _NOT_WESTERN.search(start)):
        raise UnknownEncodingError(f"{path} is not UTF-8, and does not say which encoding it has. {_CURE}")
    if best.encoding == "cp1252":
        logger.warning("Read %s as Windows-1252. If its letters look wrong, pass --encoding.", path.name)
    return best.encoding
