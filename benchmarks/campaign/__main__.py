"""Fit random data, and count the findings and the false alarms. A finding gives exit status 1.

A finding is a miss, which is a result outside `tol` with no warning; a low estimate, which is an
`info.error` below the true error; or a needless warning, on complete data that can be read again
and that float64 resolves, with default settings. A false alarm is any other warning on a result
within `tol`. A fit is unjudged if it imputes, and the reference can't find the limit.
"""

import argparse
import itertools
from collections import Counter
from collections.abc import Iterator

from benchmarks.campaign import r_tables
from benchmarks.campaign.draw import Fit, Table, draw_fit, draw_table
from benchmarks.campaign.truth import Reference
from benchmarks.campaign.verdict import Verdict, judge

FITS_PER_TABLE = 5  # The SVD takes longer than a fit, so several share it.
FINDINGS = ("miss", "low estimate", "needless warning")
OUTCOMES = ("right", "fair warning", "false alarm", "unjudged", *FINDINGS)


def verdicts(numbers: range) -> Iterator[Verdict]:
    for table_number, group in itertools.groupby(numbers, lambda each: each // FITS_PER_TABLE):
        table = draw_table(table_number)
        reference = Reference(table)
        for number in group:
            yield _reported(table, draw_fit(number, table), reference, f"--first {number} --fits 1")


def verdicts_on_r_tables() -> Iterator[Verdict]:
    for table in r_tables.tables():
        reference = Reference(table)
        yield from (_reported(table, fit, reference, "--r-tables") for fit in r_tables.FITS)


def _reported(table: Table, fit: Fit, reference: Reference, arguments: str) -> Verdict:
    """Judge a fit, and print how to repeat it if it is a finding or a false alarm."""
    again = f"python -m benchmarks.campaign {arguments}\n  {table.description}\n  {fit}"
    try:
        verdict = judge(table, fit, reference)
    except Exception as error:
        error.add_note(f"To repeat it: {again}")
        raise
    if verdict.outcome in (*FINDINGS, "false alarm"):
        finding = verdict.fault or verdict.warning
        if verdict.outcome == "low estimate":
            finding = f"the error is {verdict.error:.1e}, not {verdict.estimate:.1e}"
        print(f"{verdict.outcome}: {again}\n  {verdict.route}: {finding}", flush=True)
    return verdict


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.campaign", description=__doc__)
    parser.add_argument("--fits", type=int, default=1000, help="how many fits to make")
    parser.add_argument("--first", type=int, default=0, help="the number that seeds the first fit")
    parser.add_argument("--r-tables", action="store_true", help="fit R's data sets instead")
    options = parser.parse_args(arguments)
    if options.fits < 1 or options.first < 0:
        parser.error("--fits must be at least 1, and --first at least 0")
    numbers = range(options.first, options.first + options.fits)
    found = list(verdicts_on_r_tables() if options.r_tables else verdicts(numbers))

    print("\n| " + " | ".join(["Route", "Fits", *map(str.capitalize, OUTCOMES)]) + " |")
    print("| --- " * (2 + len(OUTCOMES)) + "|")
    for route in [*sorted({verdict.route for verdict in found}), "all"]:
        some = [verdict for verdict in found if route in (verdict.route, "all")]
        counts = Counter(verdict.outcome for verdict in some)
        cells = [route, len(some), *(counts[outcome] for outcome in OUTCOMES)]
        print("| " + " | ".join(map(str, cells)) + " |")
    return int(any(verdict.outcome in FINDINGS for verdict in found))


if __name__ == "__main__":
    raise SystemExit(main())
