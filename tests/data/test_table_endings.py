"""An interrupt, a kill or a full disk while a table loads."""

import os
import signal
import sys
import tempfile
import threading

import pytest
from table_making import HEADER, ROWS, read, save

from voltakit.data.tables import delimited
from voltakit.data.tables.files import open_sheet
from voltakit.errors import VoltakitError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals, limits and unnamed files")


@pytest.fixture
def table(tmp_path):
    return save(tmp_path / "a.csv", [HEADER, *ROWS])


def test_ctrl_c_during_a_query_is_a_keyboard_interrupt(table):
    def run_a_long_query():
        with open_sheet(table) as sheet:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            sheet.query("SELECT sum(hash(i)) FROM range(3_000_000_000) t(i)")

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            run_a_long_query()
    finally:
        signal.signal(signal.SIGINT, earlier)


def test_the_copy_of_a_table_never_has_a_name_that_a_kill_would_leave(table, tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    seen, load = [], delimited._load

    def look_and_load(database, copy, *rest):
        seen.append((copy.stat().st_size > 0, list(folder.iterdir())))
        load(database, copy, *rest)

    monkeypatch.setattr(delimited, "_load", look_and_load)
    read(table)
    assert seen == [(True, [])]


def test_a_full_disk_is_named_as_such(table, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: open("/dev/full", "wb"))  # noqa: PTH123, SIM115
    with pytest.raises(VoltakitError, match=r"no space in .* TMPDIR"):
        read(table)
