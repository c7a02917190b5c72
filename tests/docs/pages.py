"""The pages of the manual, and their code blocks."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

BLOCK = re.compile(
    r"(?:^<!-- (?P<marker>\w+):?(?P<argument>(?:(?!-->).)*)-->\n)?"
    r"^```(?P<language>\S*)\n(?P<code>.*?)^```$",
    re.MULTILINE | re.DOTALL,
)


@dataclass
class Block:
    line: int  # of its first line of code
    language: str
    code: str
    marker: str  # of the comment before it: <!-- MARKER: ARGUMENT -->
    argument: str


@dataclass
class Page:
    path: Path
    text: str

    def line_at(self, position: int) -> int:
        return self.text.count("\n", 0, position) + 1

    def place(self, line: int) -> str:
        return f"{self.path.relative_to(ROOT)}:{line}"

    def blocks(self) -> list[Block]:
        return [
            Block(
                self.line_at(found.start("code")),
                found["language"],
                found["code"],
                found["marker"] or "",
                (found["argument"] or "").strip(),
            )
            for found in BLOCK.finditer(self.text)
        ]

    def prose(self) -> str:
        """The text with blanks for the blocks, so that positions stay the same."""
        return BLOCK.sub(lambda found: re.sub(r".", " ", found[0]), self.text)


def read_page(path: Path) -> Page:
    return Page(path, path.read_text(encoding="utf-8"))


def read_header_example() -> Page:
    """The program that weft/weft.h opens with, as a page with one block at the same lines."""
    path = ROOT / "include/weft/weft.h"
    lines = path.read_text(encoding="utf-8").splitlines()
    indent = " *     "
    first, *_, last = (number for number, line in enumerate(lines) if line.startswith(indent))
    code = "".join(f"{line[len(indent) :]}\n" for line in lines[first : last + 1])
    return Page(path, "\n" * (first - 1) + f"```c\n{code}```\n")


def read_pages() -> list[Page]:
    paths = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
    return [*map(read_page, paths), read_header_example()]
