"""A measurement in plain words. Each answer comes with the clause that it adds to the summary."""

from collections.abc import Mapping

from voltakit.evaluation.metrics import wilson_interval
from voltakit.evaluation.results import Measurement, Scored
from voltakit.report.page import Card, Tone, Verdict
from voltakit.wording import counted

NEAR_ECE = 0.02  # a gap this little beyond chance seldom changes a decision
BLIND_ECE = 0.1  # where chance alone reaches this, passing says nothing
FEWEST_ROWS = 50  # and so it does on fewer rows, however confident the answers


def judge(measurement: Measurement, title: str = "") -> Verdict:
    speed, pace = _speed(measurement)
    quality, scored = measurement.quality, measurement.scored
    if quality is None or scored is None:
        absent = Card("How often is it right?", "Not measured", "Pass labelled input with --data.", "absent")
        return Verdict(f"It {pace}. With no labelled data, nothing is known of its answers.", [absent, speed], title)

    low, high = wilson_interval(quality.accuracy, quality.independent_rows)
    accuracy = Card(
        "How often is it right?",
        f"{quality.accuracy:.1%}",
        f"Of {counted(quality.rows, 'input')}; the 95% interval is {low:.1%} to {high:.1%}. "
        f"Always answering the commonest class gives {quality.majority:.1%}. "
        f"Its prediction sets hold the true class {quality.coverage:.1%} of the time.",
    )
    calibration, trust = _calibration(scored, quality.ece, quality.ece_floor_p95)
    detection, catch = _detection(measurement, quality.false_unknown)
    summary = f"It is right {quality.accuracy:.1%} of the time, and {trust}. It {catch}{pace}."
    if quality.accepted:
        summary += f" It accepts {quality.accepted:.0%} of its answers for use without review"
        summary += f", and {quality.accepted_error:.1%} of those are wrong."
    elif measurement.metadata.max_error is not None:
        summary += " It leaves every answer to be reviewed."
    summary += " But it was fitted on these rows, so new input will do worse." * measurement.flattered
    return Verdict(summary, [accuracy, calibration, detection, speed], title)


def _calibration(scored: Scored, ece: float, by_chance: float) -> tuple[Card, str]:
    excess = scored.outputs.confidence.mean() - (scored.outputs.label == scored.labels).mean()
    lean = "uneven" if abs(excess) < ece / 2 else "too high" if excess > 0 else "too low"
    tone: Tone
    if (by_chance > BLIND_ECE or len(scored.labels) < FEWEST_ROWS) and ece <= by_chance + NEAR_ECE:
        answer, tone, clause = "Can't tell", "doubtful", "there is too little data to judge its confidence"
    elif ece <= by_chance:
        answer, tone, clause = "Yes", "good", "its confidence holds as far as this data can tell"
    elif ece <= by_chance + NEAR_ECE:
        answer, tone, clause = "Nearly", "doubtful", f"its confidence is slightly {lean}"
    else:
        answer, tone, clause = "No", "bad", f"its confidence is {lean}"
    detail = (
        f"Confidence is off by {ece * 100:.1f} points on average (ECE). "
        f"On this many inputs, chance alone gives up to {by_chance * 100:.1f}."
    )
    return Card("Does 90% mean 90%?", answer, detail, tone), clause


def _detection(measurement: Measurement, false_unknown: float) -> tuple[Card, str]:
    caught = {name: found.caught for name, found in measurement.ood.items()}
    card, which = detection_card(caught, false_unknown), "the hardest" if len(caught) > 1 else "the"
    return card, f"catches {card.answer} of {which} unfamiliar input tried, and " if caught else ""


def detection_card(caught: Mapping[str, float], false_unknown: float) -> Card:
    """`caught` is the share of each unfamiliar set that is called unknown."""
    question, price = (
        "Does it catch the unfamiliar?",
        f"It wrongly calls {false_unknown:.1%} of familiar input unknown.",
    )
    if not caught:
        return Card(question, "Not measured", f"Pass unfamiliar input with --ood. {price}", "absent")
    hardest = min(caught, key=caught.__getitem__)
    among = f", the hardest of {len(caught)} sets" if len(caught) > 1 else ""
    return Card(question, f"{caught[hardest]:.1%}", f"Of “{hardest}”{among}. {price}")


def _speed(measurement: Measurement) -> tuple[Card, str]:
    first = measurement.speeds[0]
    batch = "one input" if first.batch_size == 1 else f"a batch of {first.batch_size}"
    detail = (
        f"The median for {batch} on {counted(first.threads, 'thread')} ({measurement.provider}); "
        f"19 calls in 20 take under {milliseconds(first.p95_ms)}. The file is {measurement.size_mb:.1f} MB."
    )
    median = milliseconds(first.p50_ms)
    return Card("How fast is it?", median, detail), f"answers {batch} in {median}"


def milliseconds(time: float) -> str:
    digits = f"{time:,.0f}" if time >= 100 else f"{time:.1f}" if time >= 1 else f"{time:.2g}"
    return f"{digits}\N{NO-BREAK SPACE}ms"
