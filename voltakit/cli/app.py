"""The `voltakit` command. Each command imports its workflow only when it runs, so that `--help` is quick."""

import atexit
import errno
import gc
import io
import logging
import os
import signal
import sys

import typer

from voltakit.cli import bench, cache, calibrate, compare, doctor, export, predict, train
from voltakit.cli.messages import MessageHandler, say
from voltakit.errors import VoltakitError

app = typer.Typer(
    help="Turn photos or a table into one calibrated file that can say 'unknown', and measure it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    train.train,
    export.export,
    bench.bench,
    predict.predict,
    compare.compare,
    calibrate.calibrate,
    doctor.doctor,
    cache.cache,
):
    app.command()(command)

CURES = {
    errno.ENOSPC: "Free some space (`voltakit cache --clear` may help) or write elsewhere.",
    errno.EACCES: "Check the permissions, or use another folder.",
    errno.EROFS: "Use a folder that can be written to.",
}
INTERRUPTED = 130


def main() -> None:
    # torch's idle threads otherwise spin so long that training crawls on a busy machine.
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    # Sweeping the libraries' own objects, as they load and again at exit, would take up to a third of a command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # any name prints in any locale
        sys.stdout.reconfigure(errors="backslashreplace")
    status = INTERRUPTED

    def terminate(number: int, _: object) -> None:
        """End as Ctrl-C does, which removes whatever is half written."""
        nonlocal status
        status = 128 + number
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, terminate)
    logger = logging.getLogger("voltakit")
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [MessageHandler()], False
    try:
        app(prog_name="voltakit")
    except SystemExit as leaving:
        if leaving.code == INTERRUPTED:
            say("Interrupted. Finished work is kept: run the command again to go on.")
            sys.exit(status)
        raise
    except (VoltakitError, OSError, MemoryError, ModuleNotFoundError) as error:
        say(f"Error: {_explain(error)}")
        sys.exit(1)
    except RuntimeError as error:
        if type(error).__name__ != "OutOfMemoryError":  # torch's, which this file must not import
            raise
        say("Error: The GPU is out of memory. Free some, or use a smaller backbone or --device cpu.")
        sys.exit(1)


def _explain(error: Exception) -> str:
    match error:
        case OSError(errno=int(code)):
            place = f": {error.filename2 or error.filename}" if error.filename else ""
            return f"{os.strerror(code)}{place}. {CURES.get(code, 'Check the path.')}"
        case MemoryError():
            return "Out of memory. Close other programs, or use less data."
        case ModuleNotFoundError():
            return f"This needs the package {error.name}, which is not installed. Install voltakit in full."
    return str(error)
