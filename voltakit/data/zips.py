"""A .zip file to a folder in the cache, unpacked once."""

import hashlib
import logging
import shutil
import stat
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath

from voltakit.data.limits import MAX_ZIP_BYTES, MAX_ZIP_FILES, MAX_ZIP_GROWTH
from voltakit.data.parts import part_named
from voltakit.data.photos.folders import is_visible
from voltakit.data.suffixes import DATA_SUFFIXES, suffix_of
from voltakit.errors import VoltakitError
from voltakit.storage.cache import cache_folder, explaining_cache_errors
from voltakit.wording import counted, first_line, listing

logger = logging.getLogger(__name__)

_HARMLESS_BYTES = 100_000_000  # small tables and drawings shrink by any factor
_UTF_8_FLAG, _PASSWORD_FLAG = 0x800, 0x1
_BLOCK = 1 << 20
_Members = dict[str, zipfile.ZipInfo]


def unpacked(path: Path) -> Path:
    from filelock import FileLock

    with path.open("rb") as stream:
        with _explaining_damage(path):
            archive = zipfile.ZipFile(stream)
        members = _members(archive, path)
        contents = ascii([(name, member.CRC, member.file_size) for name, member in members.items()])
        folder = cache_folder("unpacked") / hashlib.sha256(contents.encode()).hexdigest()[:32]
        with explaining_cache_errors():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):
                if not _is_whole(folder, members):
                    _unpack(archive, members, folder, path)
    return folder


def packed_folder(folder: Path) -> Path:
    """Most people pack the folder that holds the classes, and not its contents. A lone class stays a class."""
    entries = [entry for entry in folder.iterdir() if is_visible(entry.name) and entry.is_dir()]
    has_data = any(suffix_of(entry.name) in DATA_SUFFIXES for entry in folder.iterdir() if is_visible(entry.name))
    if len(entries) != 1 or has_data or part_named(entries[0].name):
        return folder
    holds_folders = any(is_visible(entry.name) and entry.is_dir() for entry in entries[0].iterdir())
    return packed_folder(entries[0]) if holds_folders else folder


def _members(archive: zipfile.ZipFile, path: Path) -> _Members:
    """The plain files by name, if they are safe to unpack. zipfile never gives more bytes than a member declares."""
    files = archive.infolist()
    size = sum(member.file_size for member in files)
    most_bytes = min(MAX_ZIP_BYTES, max(_HARMLESS_BYTES, MAX_ZIP_GROWTH * path.stat().st_size))
    if len(files) > MAX_ZIP_FILES or size > most_bytes:
        raise VoltakitError(
            f"{path} unpacks to {counted(len(files), 'file')} and {size / 1e6:,.0f} MB, and its limits are "
            f"{MAX_ZIP_FILES:,} files and {most_bytes / 1e6:,.0f} MB. If you trust it, unpack it and give the folder."
        )
    members = {}
    for member in files:
        name = _name(member)
        if PureWindowsPath(name).anchor or ".." in name.split("/"):
            raise VoltakitError(f"{path} holds {listing([name])}, which leads outside it. Pack the folder again.")
        if member.flag_bits & _PASSWORD_FLAG:
            raise VoltakitError(f"{path} needs a password. Unpack it and give the folder.")
        if name and not name.endswith("/") and not stat.S_ISLNK(member.external_attr >> 16):
            members[name] = member
    if not members:
        raise VoltakitError(f"{path} holds no files. Pack the folder again.")
    return members


def _name(member: zipfile.ZipInfo) -> str:
    name = member.filename.replace("\\", "/")
    if not member.flag_bits & _UTF_8_FLAG:
        with suppress(UnicodeError):  # macOS writes UTF-8 without saying so
            return name.encode("cp437").decode()
    return name


def _is_whole(folder: Path, members: _Members) -> bool:
    with suppress(OSError):
        return all((folder / name).stat().st_size == member.file_size for name, member in members.items())
    return False


def _unpack(archive: zipfile.ZipFile, members: _Members, folder: Path, path: Path) -> None:
    size = sum(member.file_size for member in members.values())
    if size > shutil.disk_usage(folder.parent).free:
        raise VoltakitError(
            f"{path} unpacks to {size / 1e6:,.0f} MB, more than is free in {cache_folder()}. "
            "Free some space there, or set VOLTAKIT_CACHE to a folder that has more."
        )
    logger.info("Unpacking %s into the cache, once.", path.name)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial-") as scratch:
        draft = Path(scratch, folder.name)
        for name, member in members.items():
            try:
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                with (draft / name).open("wb") as target:
                    target.writelines(_blocks(archive, member, path))
            except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
                raise VoltakitError(f"{path} holds a file and a folder of one name. Pack it again.") from error
        shutil.rmtree(folder, ignore_errors=True)
        draft.replace(folder)


def _blocks(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> Iterator[bytes]:
    with _explaining_damage(path), archive.open(member) as source:
        while block := source.read(_BLOCK):
            yield block


@contextmanager
def _explaining_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile and each decompressor have their own
        raise VoltakitError(
            f"{path} cannot be unpacked ({first_line(error)}). Download it again, or unpack it and give the folder."
        ) from error
