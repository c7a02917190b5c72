"""Checks in the machine code that the tensor-core kernels, and no others, have matrix instructions.

Each must have those of its own types on every architecture that has them. A kernel whose body the
preprocessor had left out would otherwise compile, launch, and compute nothing. It needs cuobjdump
and nvdisasm on the path.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

FIRST_ARCHITECTURE = {"f16": 70, "bf16": 80, "tf32": 80}

# For each object, its tensor-core kernels by a part of their mangled names, and their types.
KERNELS = {
    "attention": {
        "6attendIN2wf16TensorTileMemory": {"f16", "bf16"},
        "15attend_backwardIN2wf16TensorTileMemory": {"f16", "bf16"},
    },
    "conv_tensor": {
        "14convolve_tilesI6__half": {"f16"},
        "14convolve_tilesI13__nv_bfloat16": {"bf16"},
        "14convolve_tilesIf": {"tf32"},
    },
    "attention_one_query": {},
    "conv": {},
    "conv_depthwise": {},
}

# For each architecture and kernel, the types of its matrix instructions.
Found = dict[tuple[int, str], set[str]]


def operand_type(instruction: str) -> str:
    """HMMA.16816.F32.BF16 sums bf16 products in f32. An instruction for f16 names no type."""
    if ".F32" not in instruction:
        return "sums in f16"
    return "bf16" if ".BF16" in instruction else "tf32" if ".TF32" in instruction else "f16"


def disassemble(path: Path) -> Found:
    text = subprocess.run(
        ["cuobjdump", "--dump-sass", path], stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    found: Found = {}
    architecture = 0
    types: set[str] = set()
    for number, kernel, instruction in re.findall(
        r"code for sm_(\d+)|Function : (\S+)|\b(HMMA[.\w]+)", text
    ):
        if number:
            architecture = int(number)
        elif kernel:
            types = found.setdefault((architecture, kernel), set())
        else:
            types.add(operand_type(instruction))
    return found


def mistakes_in(found: Found, kernels: dict[str, set[str]], architectures: list[int]) -> list[str]:
    mistakes = [
        f"sm_{architecture} has no kernel {part}"
        for architecture in architectures
        for part in kernels or [""]
        if not any(number == architecture and part in name for number, name in found)
    ]
    for (architecture, name), types in found.items():
        meant = next((meant for part, meant in kernels.items() if part in name), set())
        expected = {each for each in meant if architecture >= FIRST_ARCHITECTURE[each]}
        if types != expected:
            mistakes.append(
                f"on sm_{architecture}, {name} multiplies {sorted(types)}, not {sorted(expected)}"
            )
    return mistakes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a folder in which weft_cuda has been built")
    build = parser.parse_args().build
    cache = (build / "CMakeCache.txt").read_text()
    listed = re.findall(r"^WEFT_CUDA_ARCHITECTURES:\w+=(.*)$", cache, re.MULTILINE)[0]
    architectures = [int(number) for number in listed.split(";")]
    mistakes = [
        f"{name}: {mistake}"
        for name, kernels in KERNELS.items()
        for mistake in mistakes_in(disassemble(build / f"cuda/{name}.cu.o"), kernels, architectures)
    ]
    print("\n".join(mistakes) or f"Matrix instructions are where they are meant on {listed}.")
    return 1 if mistakes else 0


if __name__ == "__main__":
    sys.exit(main())
