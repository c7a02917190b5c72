"""Usage: check_floors.py FILE...

Checks the includes of the library and its programs against docs/contributing/architecture.md.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

FLOORS = (
    "platform",
    "base",
    "graph cpu",
    "exec ops",
    "nn cuda io",
    "formats data text dist",
    "onnx generate",
)
FLOOR_OF = {folder: floor for floor, names in enumerate(FLOORS) for folder in names.split()}
MOST_FILES_IN_A_FOLDER = 32

ISO_HEADER = re.compile(
    r"(ctype|errno|fenv|float|inttypes|limits|locale|math|setjmp|std\w+|string|time)\.h"
    r"|[a-z_]+"  # The headers of C++, for the CUDA kernels, have no suffix.
)
COMPILER_HEADER = re.compile(r"\w+intrin\.h|arm_neon\.h|sanitizer/\w+\.h")
DEPENDENCY_HEADER = re.compile(r"(weft/\w+|jansson|zlib|pcre2|mpi|nccl|mma|cublas\w+|cuda\w+)\.h")
CPU_FILE = re.compile(r"src/cpu/.*|src/ops/\w+/(cpu|simd)[^/]*")
NEUTRAL_HEADER = re.compile(r"src/ops/(\w+)/\1\.h")

Includes = dict[Path, list[str]]


def folder_of(path: Path) -> str | None:
    return path.parts[1] if path.parts[0] == "src" else None


def read_includes(path: Path) -> list[str]:
    """Each is as it was written, less its last character: `"base/error.h` or `<math.h`."""
    return re.findall(r'^ *# *include *(["<][^">]+)', path.read_text(), re.MULTILINE)


def find_header(include: str, user: Path) -> Path | None:
    name, roots = include[1:], [Path("include"), Path("src")]
    if include[0] == '"':
        roots += [user.parent, Path(user.parts[0])]
    return next((root / name for root in roots if (root / name).is_file()), None)


def is_system_header(name: str) -> bool:
    portable = (ISO_HEADER, COMPILER_HEADER, DEPENDENCY_HEADER)
    return not any(kind.fullmatch(name) for kind in portable)


def check_include(user: Path, include: str) -> Iterator[str]:
    name, folder = include[1:], folder_of(user)
    header = find_header(include, user)
    target = folder_of(header) if header else None
    if ".." in name:
        yield f"{user}: name {name} from src/, and not with .."
    elif target and target != folder and (not folder or FLOOR_OF[target] >= FLOOR_OF[folder]):
        yield f"{user}: {name} is not on a lower floor"
    elif include[0] == "<" and folder not in (None, "platform") and is_system_header(name):
        yield f"{user}: only src/platform may include <{name}>"


def check_neutrality(headers: dict[Path, list[Path]]) -> Iterator[str]:
    """No chain of includes leads from CUDA, or from a family's own header, to the CPU's code."""
    pending = [
        path for path in headers if folder_of(path) == "cuda" or NEUTRAL_HEADER.fullmatch(str(path))
    ]
    seen = set(pending)
    while pending:
        user = pending.pop()
        for header in headers[user]:
            if CPU_FILE.fullmatch(str(header)):
                yield f"{user}: it serves every device, but includes {header}"
            elif header not in seen:
                seen.add(header)
                pending.append(header)


def check_cycles(headers: dict[Path, list[Path]]) -> Iterator[str]:
    try:
        TopologicalSorter(headers).prepare()
    except CycleError as error:
        yield f"these include each other: {' '.join(map(str, error.args[1]))}"


def check(includes: Includes) -> Iterator[str]:
    unknown = {folder for folder in map(folder_of, includes) if folder and folder not in FLOOR_OF}
    if unknown:
        yield f"these folders of src have no floor: {' '.join(sorted(unknown))}"
        return
    for user, lines in includes.items():
        for include in lines:
            yield from check_include(user, include)
    headers = {
        user: [header for line in lines if (header := find_header(line, user))]
        for user, lines in includes.items()
    }
    yield from check_neutrality(headers)
    yield from check_cycles(headers)
    for folder, count in Counter(path.parent for path in includes if folder_of(path)).items():
        if count > MOST_FILES_IN_A_FOLDER:
            yield f"{folder} has {count} files, so it should be split"


def main() -> int:
    paths = [Path(name) for name in sys.argv[1:] if re.search(r"\.(c|h|cu|cuh)$", name)]
    faults = list(check({path: read_includes(path) for path in paths}))
    print(*faults, f"{len(paths)} files, {len(faults)} faults", sep="\n")
    return 1 if faults or not paths else 0


if __name__ == "__main__":
    sys.exit(main())
