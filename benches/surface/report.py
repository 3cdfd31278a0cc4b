"""Turns the recorded times into ratios, and prints them."""

import statistics
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from subject import OURS

# Test sets are as small as 100 rows, and some peers fit a slightly different model.
SCORE_SLACK = 0.05
KINDS = {
    "fit": ("fit", "train"),
    "apply": (),
    "one row": ("one row",),
    "pickle": ("pickle",),
    "save": ("save", "write"),
    "replace": ("replace",),
    "load": ("load", "read"),
}


class Row(NamedTuple):
    ratio: float
    family: str
    subject: str
    case: str
    call: str
    seconds: float
    peer: str
    peer_seconds: float
    doubt: str


def doubt(ours, peers, tolerance):
    """What is wrong with our answer, if it is as good as none of the peers'."""
    if ours.get("right") is False:
        return "the copy behaves differently"
    if "score" in ours and ours["score"] < (least := min(peer["score"] for peer in peers)) - SCORE_SLACK:
        return f"score {ours['score']:.3f} against {least:.3f}"
    if "values" in ours and tolerance is not None:
        distance = min(_distance(ours["values"], peer["values"]) for peer in peers)
        return "" if distance <= tolerance else f"values differ by {distance:.1e}"
    return ""


def _distance(ours, theirs):
    if len(ours) != len(theirs):
        return np.inf
    # The floor is for distances between equal rows, which the peers leave at about 1e-7.
    return np.linalg.norm(np.subtract(ours, theirs)) / max(np.linalg.norm(theirs), 0.03)


def compare(records, subjects):
    """The rows, worst first, and a line for each call of ours that failed or has no peer."""
    rows, gaps, units = [], [], defaultdict(dict)
    for (name, case, contestant), record in records.items():
        units[name, case][contestant] = record
    for (name, case), peers in units.items():
        ours, subject = peers.pop(OURS, {"calls": {}}), subjects[name]
        if "error" in ours:
            gaps.append(f"FAILED {name}, {case}: {ours['error']}")
        for call, result in ours["calls"].items():
            theirs = {who: record["calls"][call] for who, record in peers.items() if call in record["calls"]}
            if not theirs:
                errors = {record.get("error", "")[:80] for record in peers.values()}
                gaps.append(f"no peer for {name}, {case}: {' '.join(sorted(errors))}")
                break
            best, peer = min((other["seconds"], who) for who, other in theirs.items())
            note, seconds = doubt(result, theirs.values(), subject.tolerance), result["seconds"]
            rows.append(Row(best / seconds, subject.family, name, case, call, seconds, peer, best, note))
    return sorted(rows), gaps


def duration(seconds):
    return f"{seconds * 1e6:.0f} µs" if seconds < 1e-3 else f"{seconds * 1e3:,.1f} ms"


def print_rows(rows, gaps, below):
    for row in rows:
        if row.ratio < below or row.doubt:
            times = f"{duration(row.seconds)} against {duration(row.peer_seconds)} ({row.peer})"
            note = f"  CHECK: {row.doubt}" if row.doubt else ""
            print(f"{row.ratio:7.2f}  {row.subject}, {row.case}, {row.call}: {times}{note}")
    print(*gaps, f"{len(rows)} ratios, {sum(row.ratio < 1 for row in rows)} under 1", sep="\n")


def kind(call):
    return next((name for name, calls in KINDS.items() if call in calls), "apply")


def print_markdown(rows, families):
    def cell(family, column):
        ratios = [row.ratio for row in rows if row.family == family and kind(row.call) == column]
        return f"{statistics.geometric_mean(ratios):.1f} ({min(ratios):.2f})" if ratios else ""

    print(f"{len(rows):,} ratios: their geometric mean, and the least in brackets.\n")
    _print_table(["Family", *KINDS], [[family, *(cell(family, c) for c in KINDS)] for family in families])
    slower = defaultdict(list)
    for row in rows:
        if row.ratio < 1:
            slower[row.subject].append(row)
    print(f"\n{sum(map(len, slower.values()))} are under 1:\n")
    lines = [
        [f"`{name}`", _listed(found), f"{duration(found[0].seconds)}, {duration(found[0].peer_seconds)}"]
        for name, found in slower.items()
    ]
    _print_table(["Subject", "Calls and cases", "The worst: ours, the peer's"], lines)


def _listed(rows):
    calls = defaultdict(list)
    for row in rows:
        calls[row.call].append(f"{row.case} {np.floor(100 * row.ratio) / 100:.2f}")
    return "; ".join(f"{call}: {', '.join(cases)}" for call, cases in calls.items())


def _print_table(header, lines):
    for cells in (header, ["---"] * len(header), *lines):
        print("|", " | ".join(cells), "|")
