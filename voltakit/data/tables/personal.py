"""Columns that hold personal details, by what their cells look like and by their names."""

import re
from collections.abc import Sequence

from voltakit.data.tables.cells import is_filled

EMAIL = re.compile(r"[^\s@]@[^\s@]+\.[^\W\d]{2}")
_STREETS = "street|st|road|rd|avenue|ave|lane|ln|drive|dr|boulevard|blvd|way|court|ct|place|close|terrace|square"
_PEOPLE = (
    "customer|client|patient|user|employee|staff|owner|contact|person|member|student|pupil|teacher|doctor|physician"
    "|nurse|manager|agent|author|driver|guest|passenger|applicant|candidate|buyer|seller|sender|recipient|rep"
    "|salesperson|holder|cardholder|tenant|operator|assignee|respondent|participant|player|parent|mother|father|spouse"
)
_UNMISTAKABLE = re.compile(
    "|".join(
        [
            rf".*{EMAIL.pattern}.*",
            r"\+(?!\d*\.\d*$)\d[-. ()]*(\d[-. ()]*){7,14}",  # +44 20 7946 0958
            r"(1[-. ])?(\(\d{3}\) ?|\d{3}[-. ])\d{3}[-. ]\d{4}( ?x\d+)?",  # (212) 555-0100
            r"(?=(\D*\d){10,12}$)\(?0\d{1,4}\)?([-. /]\d{2,8}){1,4}",  # 020 7946 0958
            r"\d{3}-\d\d-\d{4}",  # a US social security number
            r"\d{4}([- ]\d{4}){3}",  # a payment card
            r"[A-Z]{2}\d\d( ?[A-Z\d]{4}){3,7}( ?[A-Z\d]{1,3})?",  # an IBAN
            r"(?![1-9]\d{0,2}(\.\d{3}){3}$)\d{1,3}(\.\d{1,3}){3}(?<=.{9})",  # an IP address
            rf"(?i:(.*, )?\d+\w?,? (?!wheel)(\S+ ){{1,3}}({_STREETS})\b.*)",
            r"(?i:.*(stra(ss|ß)e|str\.|weg|gasse|platz|straat|gatan) \d+.*|(\d+,? )?(rue|calle|rua) \D+.*)",
        ]
    )
)
_NAME = r"[^\W\d_]+([-'’., ]+[^\W\d_]+)*\.?"
_FULL_NAME = r"[^\W\d_a-z][^\W\d_]*(([-'’]|[., ]+(\w{2,3} )?)[^\W\d_a-z][^\W\d_]*){1,3}\.?"
# A column's name in lower-case words, what its cells must look like, and how many different ones it must have.
_BY_NAME = [
    (
        r"(.* )?(\w*(phone|fon[eo]?)|tel|mobile?|(?<!blood )(?<!red )(?<!white )cell|fax|contact|whatsapp|msisdn)"
        r"( (no|nr|num|number|\d))?",
        r"(?!\d*\.\d*$)\D{0,2}(\d[-. ()/]*){7,15}",
        1,
    ),
    (r"(.* )?(ssn|social security|passport|national id|nhs|(credit )?card (no|num|number))( .*)?", r"(\D*\d){6}.*", 1),
    (r"(.* )?((first|last|full|given|family|middle|maiden|sur|fore|nick|f|l) ?names?|(vor|nach)name)( \d)?", _NAME, 1),
    (r"(.* )?(user ?name|login|handle|e ?mail( address)?)", r"(?!(?i:yes|no|true|false)$).*[^\W\d].{2,}", 5),
    (rf"(.* )?({_PEOPLE})s? ?name|name of ({_PEOPLE})|pr[ée]nom|apellidos?", _NAME, 1),
    (r"names?|nom|nombre|nome|naam", _NAME, 5),
    (rf"(.* )?({_PEOPLE}|by|assigned to)", _FULL_NAME, 5),
    (r"(.* )?(addr(ess)?|street|adresse|stra(ss|ß)e|direcci[oó]n)( .*)?", r"(?=.*[^\W\d])(?=.*[\d ]).{6,}", 3),
]


def is_personal(words: str, cells: Sequence[str]) -> bool:
    """`words` is the column's name in lower-case words, and `cells` are some of its first."""
    filled = set(filter(is_filled, cells))
    patterns = [
        re.compile(cell) for name, cell, fewest in _BY_NAME if re.fullmatch(name, words) and len(filled) >= fewest
    ]
    return any(2 * sum(map(bool, map(each.fullmatch, filled))) > len(filled) for each in [_UNMISTAKABLE, *patterns])
