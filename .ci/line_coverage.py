"""Prints the share of each folder's lines that ran, from a build with --coverage.

A line counts once, however many template instances and instruction sets compile it, and has run
if it ran in any. Lines that did not run are listed in BUILD/uncovered.txt.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

# For each source, whether each of its lines of code ran.
Lines = dict[Path, dict[int, bool]]


def read_counters(build: Path) -> Lines:
    # Starting from the compiler's notes, not from the counters, includes what was never loaded.
    notes = [str(path) for path in build.rglob("*.gcno")]
    lines: Lines = defaultdict(dict)
    for note in notes:
        command = [os.environ.get("GCOV", "gcov"), "--json-format", "--stdout", note]
        report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        for entry in report["files"]:
            source = Path(report["current_working_directory"], entry["file"]).resolve()
            if not source.is_relative_to(Path("src").resolve()) or not source.exists():
                continue
            ran = lines[source.relative_to(Path.cwd())]
            for line in entry["lines"]:
                number = line["line_number"]
                ran[number] = ran.get(number, False) or line["count"] > 0
    return lines


def add_unbuilt_sources(lines: Lines) -> None:
    """The compiler says nothing of these, so each line with a statement counts as not run."""
    for source in Path("src").rglob("*"):
        if source.suffix in (".c", ".cu") and source not in lines:
            numbered = enumerate(source.read_text().splitlines(), 1)
            lines[source] = {number: False for number, text in numbered if ";" in text}


def tally(lines: Lines, folder: Path) -> tuple[int, int]:
    sources = [ran for source, ran in lines.items() if source.is_relative_to(folder)]
    return sum(sum(ran.values()) for ran in sources), sum(len(ran) for ran in sources)


def list_uncovered(lines: Lines, path: Path) -> None:
    with path.open("w") as listing:
        for source, ran in sorted(lines.items()):
            texts = source.read_text().splitlines()
            for number, text in enumerate(texts, 1):
                if ran.get(number) is False:
                    listing.write(f"{source}:{number}: {text.strip()}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--floor", type=float, required=True, help="the least share, in percent")
    parser.add_argument("folders", type=Path, nargs="+", help="those that must reach the floor")
    options = parser.parse_args()

    lines = read_counters(options.build)
    add_unbuilt_sources(lines)
    listing = options.build / "uncovered.txt"
    list_uncovered(lines, listing)

    print(f"{'Folder':<12}{'Lines':>7}{'Run':>7}{'Share':>8}")
    for folder in [*sorted({Path(*source.parts[:2]) for source in lines}), Path("src")]:
        run, total = tally(lines, folder)
        print(f"{folder!s:<12}{total:>7}{run:>7}{run / total:>8.1%}")
    print(f"The lines that did not run are in {listing}.")

    for folder in options.folders:
        run, total = tally(lines, folder)
        if 100 * run < options.floor * total or total == 0:
            sys.exit(f"Under {options.floor:g}% of the lines of {folder} ran.")


if __name__ == "__main__":
    main()
