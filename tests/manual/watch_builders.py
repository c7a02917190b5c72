"""Usage: watch_builders.py HEADERS C_FILE LINKER_OPTIONS_FILE

Writes a wrapper for each builder of an op that the public headers declare, and the --wrap options
with which the linker sends every call through it. A wrapper notes the type of each call that
succeeds: see builders.h.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# Their functions take a graph too, but build no op of their own or have a page of their own.
OTHER_HEADERS = {"autodiff.h", "distributed.h", "graph.h", "nn.h", "op.h", "precision.h"}
DECLARATION = re.compile(
    r"WEFT_API (weft_value \*|weft_status )weft_(?!nn_)(\w+)\((weft_graph \*graph,[^)]*)\)"
)


class Builder(NamedTuple):
    header: str
    result: str
    name: str
    parameters: list[str]


def find_builders(headers: Path) -> Iterator[Builder]:
    for header in sorted(headers.glob("*.h")):
        if header.name not in OTHER_HEADERS:
            for result, name, parameters in DECLARATION.findall(header.read_text("utf-8")):
                yield Builder(header.name, result, name, re.split(r",\s*", parameters))


def name_of(parameter: str) -> str:
    return str(re.findall(r"(\w+)(?:\[\w*\])?$", parameter)[0])


def type_of_data(builder: Builder) -> str:
    """A C expression: the `dtype` argument if there is one, or else the type of the first value."""
    if "weft_dtype dtype" in builder.parameters:
        return "dtype"
    for parameter in builder.parameters:
        if parameter.startswith("weft_values "):
            return f"weft_value_dtype({name_of(parameter)}.items[0])"
        if parameter.startswith("weft_value *") and name_of(parameter) != "condition":
            return f"weft_value_dtype({name_of(parameter)})"
    raise SystemExit(f"weft_{builder.name} takes neither a value nor a dtype")


def wrapper(index: int, builder: Builder) -> str:
    function = f"weft_{builder.name}"
    return f"""
__typeof__({function}) __real_{function}, __wrap_{function};
{builder.result}__wrap_{function}({", ".join(builder.parameters)}) {{
    {builder.result}result = __real_{function}({", ".join(map(name_of, builder.parameters))});
    if (weft_graph_status(graph) == WEFT_OK)
        note_accepted(&builders[{index}], {type_of_data(builder)});
    return result;
}}
"""


def main() -> None:
    headers, source, options = map(Path, sys.argv[1:])
    builders = list(find_builders(headers))
    rows = "".join(f'    {{"{builder.header}", "{builder.name}"}},\n' for builder in builders)
    source.write_text(
        '#include <weft/weft.h>\n\n#include "manual/builders.h"\n\n'
        f"builder builders[] = {{\n{rows}    {{0}}}};\n"
        + "".join(wrapper(index, builder) for index, builder in enumerate(builders))
    )
    options.write_text("".join(f"--wrap=weft_{builder.name}\n" for builder in builders))


if __name__ == "__main__":
    main()
