import json
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from voltakit.cli import options
from voltakit.cli.messages import say
from voltakit.report.terminal import printable

if TYPE_CHECKING:
    from voltakit.workflows.predict import Answers, Prediction

COLUMNS = ["input", "label", "confidence", "ood_score", "is_unknown", "prediction_set"]


def predict(
    model: Annotated[Path, Argument(help="An exported file.")],
    inputs: Annotated[list[Path], Argument(help="Images, folders, .npz files or tables.")],
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a line.")] = False,
    csv: Annotated[Path | None, Option(help="Write the answers to this CSV file.")] = None,
    provider: Annotated[str, Option(help=options.PROVIDER)] = "cpu",
) -> None:
    """Answer images or table rows with an exported file."""
    from voltakit.data.tables.spreadsheet import check_csv_target
    from voltakit.runtime.json_lines import json_formatter
    from voltakit.workflows.predict import Failure, iter_answers

    if csv:
        check_csv_target(csv, COLUMNS)
    failures, formatter = 0, cache(json_formatter)

    def printed() -> Iterator["Answers"]:
        nonlocal failures
        for answers in iter_answers(model, inputs, provider=provider):
            if isinstance(answers, Failure):
                failures += 1
                if as_json:
                    print(json.dumps(vars(answers)))
                say(f"Error: {answers.error}")
                continue
            if as_json:
                print(formatter(answers.classes)(answers.inputs, answers.outputs), end="")
            elif not csv:
                print("\n".join(map(_line, answers)))
            yield answers

    if csv:
        _write(csv, chain.from_iterable(printed()))
    else:
        for _ in printed():
            pass
    if failures:
        raise Exit(1)


def _line(answer: "Prediction") -> str:
    verdict = f"{answer.label} {answer.confidence:.1%}"
    if answer.is_unknown:
        verdict = f"unknown (nearest: {answer.label})"
    elif others := [name for name in answer.prediction_set if name != answer.label]:
        verdict += f" (or {', '.join(others)})"
    return printable(f"{answer.input}  {verdict}")


def _write(path: Path, answers: Iterable["Prediction"]) -> None:
    from voltakit.data.tables.spreadsheet import write_csv

    rest = iter(answers)
    if (first := next(rest, None)) is None:
        return
    rows = (
        [
            a.input,
            a.label,
            a.confidence,
            a.ood_score,
            a.is_unknown,
            "|".join(a.prediction_set),
            *a.probabilities.values(),
        ]
        for a in chain([first], rest)
    )
    write_csv(path, COLUMNS + [f"p({name})" for name in first.probabilities], rows)
    say(f"Wrote {path}")
