#!/usr/bin/env python3
"""Compares a build with what releases promise: api.txt for programs, graphs.txt for saved graphs.

Each line of a record is "subject: fact". A subject that is gone or whose fact has changed is a
break, and fails. A new subject is only reported, until --add records it. A bound that has
moved, such as a struct's size, gets a second line, and the later line counts.
"""

import argparse
import sys
from pathlib import Path

from observe import Facts, observe_api, observe_graphs

HERE = Path(__file__).resolve().parent
HEADING = "# Written by check_abi.py --add. In 1.x, lines are added and never changed or removed.\n"


def read_record(path: Path) -> Facts:
    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    return dict(line.split(": ", 1) for line in lines)


def append_to_record(path: Path, facts: Facts) -> None:
    with path.open("a") as record:
        record.writelines(f"{subject}: {fact}\n" for subject, fact in facts.items())


def still_holds(recorded: str, found: str) -> bool:
    """A bound may move in its own direction. Any other fact stays as it is."""
    old, new = recorded.split(), found.split()
    if old[:2] == new[:2] == ["at", "least"]:
        return int(new[2]) >= int(old[2])
    if old[:2] == new[:2] == ["at", "most"]:
        return int(new[2]) <= int(old[2])
    return recorded == found


def find_breaks(record: Facts, found: Facts) -> list[str]:
    return [
        f"{subject}\n    was: {fact}\n    now: {found.get(subject, 'gone')}"
        for subject, fact in record.items()
        if subject not in found or not still_holds(fact, found[subject])
    ]


def check(path: Path, found: Facts, add: bool, replace: bool) -> bool:
    if replace:
        path.write_text(HEADING)
    record = read_record(path)
    breaks = find_breaks(record, found)
    for text in breaks:
        print(f"{path.name}: BROKEN: {text}")
    if breaks:
        return False
    additions = {subject: fact for subject, fact in found.items() if record.get(subject) != fact}
    if add or replace:
        append_to_record(path, additions)
        print(f"{path.name}: recorded {len(additions)} facts")
    elif additions:
        for subject, fact in additions.items():
            print(f"{path.name}: not recorded yet: {subject}: {fact}")
        print(f"Record them with: {sys.argv[0]} BUILD --add")
    else:
        print(f"{path.name}: all {len(record)} facts hold")
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build with the tests and every file format")
    parser.add_argument("--add", action="store_true", help="record what is new, if nothing broke")
    parser.add_argument(
        "--replace", action="store_true", help="forget the record: for a new major version"
    )
    arguments = parser.parse_args()
    observed = {
        "api.txt": observe_api(arguments.build),
        "graphs.txt": observe_graphs(arguments.build),
    }
    passed = [
        check(HERE / name, found, arguments.add, arguments.replace)
        for name, found in observed.items()
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
