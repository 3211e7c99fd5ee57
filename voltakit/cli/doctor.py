from typer import Exit

import voltakit
from voltakit.cli.messages import say, suggest
from voltakit.report.terminal import print_table


def doctor() -> None:
    """Show versions, working providers and conflicts."""
    found = voltakit.doctor()
    machine = {name: value for name, value in found.machine.items() if name not in found.versions}
    machine.pop("onnxruntime", None)
    print_table(None, [*machine.items(), ("training on", found.training_device), ("cache", found.cache)], "Machine")
    print_table(None, found.versions.items(), "Versions")
    print_table(None, found.providers.items(), "Providers")
    for problem in found.problems:
        say(f"Problem: {problem}")
    if found.problems:
        raise Exit(1)
    say("No conflicts found.")
    suggest("train")
