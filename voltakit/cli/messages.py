"""What the commands say on stderr, apart from their results."""

import logging
import os
import shlex
import subprocess
import sys

from voltakit.wording import printable


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def suggest(*words: object) -> None:
    """Print the next command, ready to paste."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    say(f"Next: voltakit {join([str(word) for word in words])}")


class MessageHandler(logging.Handler):
    """Looks stderr up for each message, as a progress bar stands in for it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())
