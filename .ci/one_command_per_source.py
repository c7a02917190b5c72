"""Usage: one_command_per_source.py FROM_FOLDER TO_FOLDER

Copies compile_commands.json with one command for each C source, and prints the sources, largest
first. clang-tidy would otherwise check each vector source once per instruction set.
"""

import json
import sys
from pathlib import Path

NAME = "compile_commands.json"


def main() -> None:
    origin, target = (Path(folder) / NAME for folder in sys.argv[1:])
    chosen: dict[str, dict[str, str]] = {}
    for entry in json.loads(origin.read_text()):
        source = entry["file"]
        if Path(source).is_relative_to(origin.parent.resolve()):
            continue  # generated
        is_baseline = "-DWF_SIMD_NAME=baseline" in entry["command"].split()
        if source.endswith(".c") and (source not in chosen or is_baseline):
            # Clang refuses this option of GCC's.
            command = entry["command"].replace("-mstringop-strategy=libcall", "")
            chosen[source] = entry | {"command": command}
    target.write_text(json.dumps(list(chosen.values())))
    print(*sorted(chosen, key=lambda source: -Path(source).stat().st_size), sep="\n")


if __name__ == "__main__":
    main()
