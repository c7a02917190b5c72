#!/usr/bin/env python3
"""Usage: check_docs.py BUILD_FOLDER

Checks the Markdown pages: names and links (references.py), and code (samples.py), which is built
against a temporary installation of that build.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from pages import read_pages
from references import check_references
from samples import check_samples


def install(build: str, prefix: Path) -> None:
    command = ["cmake", "--install", build, "--prefix", str(prefix)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    pkg_config_folder = next(prefix.rglob("weft.pc")).parent
    os.environ["PKG_CONFIG_PATH"] = str(pkg_config_folder)
    os.environ["LD_LIBRARY_PATH"] = str(pkg_config_folder.parent)
    os.environ["PATH"] = f"{prefix}/bin:{os.environ['PATH']}"


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    pages = read_pages()
    faults = list(check_references(pages))
    with tempfile.TemporaryDirectory() as prefix:
        install(sys.argv[1], Path(prefix))
        faults += [fault for page in pages for fault in check_samples(page)]
    samples = sum(block.language == "c" for page in pages for block in page.blocks())
    print(*faults, f"{len(pages)} pages, {samples} C samples, {len(faults)} faults", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
