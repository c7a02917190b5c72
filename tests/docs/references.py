"""What the manual names and links to exists."""

import re
from collections.abc import Iterator

from pages import ROOT, Page, read_page

NAME = re.compile(r"\b(?:weft_[a-z0-9_]*|WEFT_[A-Z0-9_]*|wf_[a-z0-9_]*|WF_[A-Z0-9_]*)\b")
COMMENT = re.compile(r"/\*.*?\*/|//.*?$", re.DOTALL | re.MULTILINE)
LINK = re.compile(r"\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)")
SOURCE_PATH = re.compile(r"`((?:\.ci|bench|cmake|docs|examples|scripts|src|tests|tools)/[\w./*-]*)")

# Of the op that docs/contributing/cuda-kernels.md invents.
MADE_UP = {"wf_scale_attributes", "wf_cuda_scale_kernels"}


def read_all(*patterns: str) -> str:
    paths = (path for pattern in patterns for path in ROOT.glob(pattern) if path.is_file())
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


def known_names() -> set[str]:
    """The API, what the build and the scripts call things, environment variables, private names."""
    api = COMMENT.sub("", read_all("include/weft/*.h"))
    cmake = read_all("CMakeLists.txt", "*/CMakeLists.txt", "cmake/*", "tests/*/*.cmake")
    scripts = read_all("scripts/*", ".ci/stages/*")
    folders = ("src", "tests", "bench", "examples", "tools")
    suffixes = ("[ch]", "cu", "cuh", "cpp")
    code = COMMENT.sub(
        "", read_all(*(f"{f}/**/*.{suffix}" for f in folders for suffix in suffixes))
    )
    variables = re.findall(r'"(WEFT_\w+)"', code)
    private = re.findall(r"\b(?:wf|WF)_\w+", code)
    return {*NAME.findall(api + cmake + scripts), *variables, *private}


def check_names(page: Page, known: set[str]) -> Iterator[str]:
    for found in NAME.finditer(page.text):
        name = found[0]
        is_prefix = name.endswith("_") and any(other.startswith(name) for other in known)
        if name not in known and not is_prefix and name not in MADE_UP:
            yield f"{page.place(page.line_at(found.start()))}: there is no {name}"


def anchors_of(page: Page) -> set[str]:
    headings = re.findall(r"^#+ (.*)", page.prose(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def check_links(page: Page) -> Iterator[str]:
    prose = page.prose()
    for found in LINK.finditer(prose):
        target = page.path.parent / found[1] if found[1] else page.path
        if not target.exists() or (found[2] and found[2] not in anchors_of(read_page(target))):
            yield f"{page.place(page.line_at(found.start()))}: {found[0][1:]} leads nowhere"
    for found in SOURCE_PATH.finditer(prose):
        pattern = re.sub(r"NAME|FAMILY|FOLDER|TARGET", "*", found[1].rstrip("/."))
        if not any(ROOT.glob(pattern)) and not any(ROOT.glob(f"{pattern}.*")):
            yield f"{page.place(page.line_at(found.start()))}: there is no {found[1]}"


def check_references(pages: list[Page]) -> Iterator[str]:
    known = known_names()
    for page in pages:
        yield from check_names(page, known)
        yield from check_links(page)
