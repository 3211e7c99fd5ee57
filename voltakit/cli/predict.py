import json
from collections.abc import Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from voltakit.cli import options
from voltakit.cli.messages import say
from voltakit.wording import printable

if TYPE_CHECKING:
    from voltakit.workflows.predict import Answers, Prediction

COLUMNS = ["input", "label", "confidence", "ood_score", "is_unknown", "prediction_set"]


def predict(
    model: Annotated[Path, Argument(help="An exported file.")],
    inputs: Annotated[list[Path], Argument(help="Images, folders, .npz files or tables.")],
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a line.")] = False,
    csv: Annotated[Path | None, Option(help="Write the answers to this CSV file.")] = None,
    provider: Annotated[str, Option(help=options.PROVIDER)] = "cpu",
    id: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column to copy into the answers. May be repeated.")
    ] = None,
    ignore: options.Ignore = None,
    images: options.Images = None,
    encoding: options.Encoding = None,
    header: options.Header = True,
) -> None:
    """Answer images or table rows with an exported file."""
    from voltakit.data.reading import Reading
    from voltakit.data.tables.spreadsheet import check_csv_target
    from voltakit.runtime.json_lines import json_formatter
    from voltakit.workflows.predict import Failure, iter_answers

    if csv:
        check_csv_target(csv)
    reading = Reading.of(images, encoding, header, ignore)
    failures, formatter = 0, cache(json_formatter)

    def printed() -> Iterator["Answers"]:
        nonlocal failures
        for answers in iter_answers(model, inputs, provider, id or (), reading):
            if isinstance(answers, Failure):
                failures += 1
                if as_json:
                    print(json.dumps(vars(answers)))
                say(f"Error: {answers.error}")
                continue
            if as_json:
                print(formatter(answers.classes)(answers.inputs, answers.outputs, _extras(answers)), end="")
            elif not csv:
                print("\n".join(map(_line, answers)))
            yield answers

    if csv:
        _write(csv, printed())
    else:
        for _ in printed():
            pass
    if failures:
        raise Exit(1)


def _id_names(answers: "Answers") -> list[str]:
    """A copied column never takes the name of one of ours."""
    return [
        f"input_{name}" if name in (*COLUMNS, "probabilities", "unknown_column", "is_accepted") else name
        for name in answers.ids
    ]


def _extras(answers: "Answers") -> list[dict[str, str]]:
    extras = [
        {"unknown_column": name} if name else {} for name in answers.unknown_columns or [None] * len(answers.inputs)
    ]
    for name, cells in zip(_id_names(answers), answers.ids.values(), strict=True):
        for extra, cell in zip(extras, cells, strict=True):
            extra[name] = cell
    return extras


def _line(answer: "Prediction") -> str:
    verdict = f"{answer.label} {answer.confidence:.1%}"
    if answer.is_unknown:
        verdict = f"unknown (nearest: {answer.label})" + f", because of {answer.unknown_column!r}" * bool(
            answer.unknown_column
        )
    elif others := [name for name in answer.prediction_set if name != answer.label]:
        verdict += f" (or {', '.join(others)})"
    action = [] if answer.is_unknown else ["accept" if answer.is_accepted else "review"]
    return printable("  ".join([answer.input, *answer.ids.values(), verdict, *action]))


def _write(path: Path, batches: Iterator["Answers"]) -> None:
    from voltakit.data.tables.spreadsheet import write_csv

    if (first := next(batches, None)) is None:
        return
    is_table = first.unknown_columns is not None
    header = [
        *_id_names(first),
        *COLUMNS,
        *(f"p({name})" for name in first.classes),
        *["unknown_column"] * is_table,
        "is_accepted",
    ]
    rows = (
        [
            *a.ids.values(),
            *(a.input, a.label, a.confidence, a.ood_score, a.is_unknown, "|".join(a.prediction_set)),
            *a.probabilities.values(),
            *[a.unknown_column] * is_table,
            a.is_accepted,
        ]
        for a in chain(first, chain.from_iterable(batches))
    )
    write_csv(path, header, rows)
    say(f"Wrote {path}")
