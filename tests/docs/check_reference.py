#!/usr/bin/env python3
"""Usage: check_reference.py FOLDER

Checks that what scripts/api-reference wrote there has every name and every comment of the headers.
"""

import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from pages import ROOT
from references import COMMENT, NAME

# Include guards, and what only the build defines.
NOT_DECLARED = re.compile(r"WEFT_\w+_H|WEFT_BUILDING_\w+|WEFT_EXPORT")


def letters_of(text: str) -> str:
    """Doxygen changes spacing and bullets, so only letters and digits are compared."""
    return re.sub(r"[\W_]", "", text)


def text_of_pages(folder: Path) -> str:
    """Leaves out the listings of the headers themselves, which have everything."""
    pages = (page for page in folder.glob("html/*.html") if not page.stem.endswith("_source"))
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    return letters_of(html.unescape(re.sub(r"<[^>]*>", "", text)))


def check_header(header: Path, names: set[str], text: str) -> Iterator[str]:
    source = header.read_text(encoding="utf-8")
    place = header.relative_to(ROOT)
    for name in sorted(set(NAME.findall(COMMENT.sub("", source))) - names):
        if not NOT_DECLARED.fullmatch(name) and not re.search(rf"struct {name} \*", source):
            yield f"{place}: the reference lacks {name}"
    for comment in COMMENT.findall(re.sub(r"^#if.*", "", source, flags=re.MULTILINE)):
        if "clang-format" not in comment and letters_of(comment) not in text:
            yield f"{place}: this comment describes no declaration:\n{comment}"


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    names = set(re.findall(r"<name>(\w+)</name>", (folder / "weft.tag").read_text()))
    text = text_of_pages(folder)
    headers = sorted(ROOT.glob("include/weft/*.h"))
    faults = [fault for header in headers for fault in check_header(header, names, text)]
    print(*faults, f"{len(headers)} headers, {len(names)} names, {len(faults)} faults", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
