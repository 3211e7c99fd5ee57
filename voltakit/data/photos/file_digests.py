"""Hashes of files, remembered so that an unchanged file is read only once."""

import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from voltakit.arrays import Digests
from voltakit.data.digests import DIGEST_BYTES, DIGEST_TYPE
from voltakit.errors import VoltakitError
from voltakit.storage.cache import cache_folder, remember, remembered

# File clocks tick as slowly as every 2 s, so a file this fresh could change again and keep its times.
SETTLE_NS = 2_000_000_000
_RECORD_BYTES = 2 * DIGEST_BYTES  # a hash of the file's identity, then one of its content
_MAX_RECORDS = 2_000_000


def digest_files(paths: Sequence[str], origin: str | None) -> Digests:
    """Hash each file's bytes, with a memo for each `origin`. A file that will not open hashes its path."""
    memo_path = None if origin is None else cache_folder("digests") / _hash(os.fsencode(origin)).hex()
    memo = {} if memo_path is None else _read_memo(memo_path)
    known = len(memo)
    settled_before = time.time_ns() - SETTLE_NS
    digests = np.array([_digest_file(path, memo, settled_before) for path in paths], dtype=DIGEST_TYPE)
    if memo_path is not None and len(memo) > known:
        _write_memo(memo_path, memo)
    return digests


def _digest_file(path: str, memo: dict[bytes, bytes], settled_before: int) -> bytes:
    try:
        stat = os.stat(path)  # noqa: PTH116 - building a Path costs more than the system call
        # The path is there for file systems that give every file the same inode.
        identity = _hash(ascii((path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
        if identity in memo:
            return memo[identity]
        with Path(path).open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").digest()[:DIGEST_BYTES]
    except (OSError, ValueError):
        return _hash(b"unreadable " + ascii(path).encode())
    if stat.st_ctime_ns < settled_before:
        memo[identity] = digest
    return digest


def _read_memo(path: Path) -> dict[bytes, bytes]:
    records = remembered(path) or b""
    return {
        records[start : start + DIGEST_BYTES]: records[start + DIGEST_BYTES : start + _RECORD_BYTES]
        for start in range(0, len(records), _RECORD_BYTES)
    }


def _write_memo(path: Path, memo: dict[bytes, bytes]) -> None:
    records = b"".join(identity + digest for identity, digest in memo.items())[-_MAX_RECORDS * _RECORD_BYTES :]
    with suppress(VoltakitError):  # without the memo, files are only read again
        remember(path, records)


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:DIGEST_BYTES]
