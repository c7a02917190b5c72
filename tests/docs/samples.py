"""The manual's C compiles with no warning, and its programs do what it says.

A block with a main() is a program, and is run. Any other is the body of a function, or if it starts
with `static`, a part of a file. `g`, `executor` and `plan` exist. A comment on the line before a
block says more:

    <!-- given: weft_value *x; -->   what else the block assumes
    <!-- file: train.c -->           it is the next part of that file
    <!-- run -->                     these commands are run, in the folder of the page's files
    <!-- prints -->                  what the last program or commands printed
"""

import math
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pages import Block, Page

STRICT = "cc -std=c11 -Wall -Wextra -Wpedantic -Werror"
CONTEXT = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/distributed.h>
#include <weft/weft.h>
extern weft_graph *g;
extern weft_executor *executor;
extern weft_plan *plan;
"""
NUMBER = re.compile(r"(-?\d+\.\d+)")
TOLERANCE = 0.02  # instruction sets round differently, and training carries that along


class SampleError(Exception):
    pass


def shell(commands: str, folder: Path) -> str:
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", commands],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if result.returncode:
        raise SampleError(f"status {result.returncode}:\n{result.stdout}")
    return result.stdout


def located(page: Page, block: Block) -> str:
    return f'#line {block.line} "{page.path}"\n{block.code}'


def compile_fragment(page: Page, block: Block, folder: Path) -> None:
    code = located(page, block)
    if not block.code.startswith("static "):
        code = f"int sample(void) {{\n{code}return 0;\n}}\n"
    given = block.argument if block.marker == "given" else ""
    (folder / "fragment.c").write_text(f"{CONTEXT}{given}\n{code}", encoding="utf-8")
    shell(f"{STRICT} -Wno-unused -c fragment.c $(pkg-config --cflags weft)", folder)


def build_program(name: str, folder: Path) -> None:
    shell(f"{STRICT} -O2 {name} -o program $(pkg-config --cflags --libs weft)", folder)


def prints_the_same(shown: str, printed: str) -> bool:
    old, new = NUMBER.split(shown), NUMBER.split(printed)
    return old[::2] == new[::2] and all(
        math.isclose(float(a), float(b), abs_tol=TOLERANCE)
        for a, b in zip(old[1::2], new[1::2], strict=True)
    )


def try_block(page: Page, block: Block, folder: Path, printed: str) -> str:
    """Returns what was last printed."""
    if block.marker == "file":
        with (folder / block.argument).open("a", encoding="utf-8") as file:
            file.write(located(page, block) if block.language == "c" else block.code)
        if "int main(" in block.code:
            build_program(block.argument, folder)
    elif block.marker == "run":
        return shell(block.code, folder)
    elif block.marker == "prints":
        if not prints_the_same(block.code, printed):
            raise SampleError(f"it really prints:\n{printed}")
    elif block.marker not in ("", "given"):
        raise SampleError(f"{block.marker} is no marker")
    elif block.language == "c" and "int main(" in block.code:
        (folder / "program.c").write_text(located(page, block), encoding="utf-8")
        build_program("program.c", folder)
        return shell("./program", folder)
    elif block.language == "c":
        compile_fragment(page, block, folder)
    return printed


def check_samples(page: Page) -> Iterator[str]:
    printed = ""
    with tempfile.TemporaryDirectory() as folder:
        for block in page.blocks():
            try:
                printed = try_block(page, block, Path(folder), printed)
            except SampleError as error:
                yield f"{page.place(block.line)}: {error}"
