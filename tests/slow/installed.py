"""Using the wheel and the documented commands as a user would."""

import os
import re
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
HOSTILE_CLASS = "<img src=x onerror=\"document.title='run'\">&amp; é"
MODEL_NAME = "it's #1 & <new>"
INT8 = ("--precision", "int8", "--max-drop", "0.5")  # the tests' backbone is random, and its accuracy beside the point


def run(*command, cwd=None, **variables):
    """Its stdout. As in an activated environment, `python3` is the one that runs the tests."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | {"PATH": path} | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )
    assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


def shell(lines, cwd):
    return run("bash", "-euc", "\n".join(lines), cwd=cwd)


def commands_in(page):
    """The lines of each shell block of a Markdown page."""
    return [block.splitlines() for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)]
