"""Finds the facts of a build. Clang lists the declarations, and a program their numbers."""

import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Facts = dict[str, str]
Node = dict[str, Any]

ROOT = Path(__file__).resolve().parents[2]
CLANG = ["clang", "-std=c11", "-D_GNU_SOURCE", f"-I{ROOT}/include", f"-I{ROOT}/src", "-x", "c"]
LIBRARIES = ["libweft", "libweft_distributed"]

# Private enums that give the order of an op's inputs or outputs, which a saved graph keeps. Each is
# known by one of its constants. vocabulary.c prints those that the stored vocabulary translates.
STORED_ENUMS = [
    *("WF_ATTENTION_QUERY", "WF_CONV_SOURCE", "WF_INDEX_X", "WF_KV_CACHE_X", "WF_LOSS_SCORES"),
    *("WF_MATMUL_A", "WF_MOMENTS_X", "WF_NORM_DX", "WF_NORM_DY", "WF_NORM_X", "WF_NORM_Y"),
    *("WF_POOL_SOURCE", "WF_RANDOM_STATE", "WF_ROTATE_X"),
]
# The counts that end those enums, which may grow.
COUNT = re.compile(r"_(INPUTS|OUTPUTS|GRADIENTS)$")

PROBE_START = r"""
#include <stdio.h>
#include <stdlib.h>
static void integer(long long value) { printf(" %lld", value); }
static void natural(unsigned long long value) { printf(" %llu", value); }
static void real(double value) {
    char text[32];
    snprintf(text, sizeof text, "%.15g", value);
    printf(strtod(text, NULL) == value ? " %.15g" : " %.17g", value);
}
static void bytes(const void *start, size_t size) {
    const unsigned char *byte = start;
    size_t zeros = 0;
    while (zeros < size && !byte[zeros])
        zeros++;
    printf(zeros == size ? " zeros" : " bytes ");
    for (size_t i = 0; zeros < size && i < size; i++)
        printf("%02x", byte[i]);
}
#define NUMBER(x) _Generic((x), double: real, float: real, unsigned long: natural, \
                           default: integer)(x)
"""


def run(*command: str | Path, text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def parse(includes: str) -> list[Node]:
    tree = run(*CLANG, "-fsyntax-only", "-Xclang", "-ast-dump=json", "-", text=includes)
    return json.loads(tree)["inner"]


def members(node: Node, kind: str) -> list[Node]:
    return [member for member in node.get("inner", []) if member["kind"] == kind]


def type_of(node: Node) -> str:
    """In one spelling, whichever version of Clang wrote it."""
    return node["type"]["qualType"].replace("_Bool", "bool").replace(" [", "[")


def fact(subject: str, *statements: str) -> str:
    """C that prints one line of the record."""
    return f'printf("{subject}:"); {"; ".join(statements)}; puts("");'


def words(text: str, *numbers: str) -> str:
    return f'printf(" {text}"{"".join(f", {number}" for number in numbers)})'


def evaluate(includes: str, statements: list[str]) -> Facts:
    source = "\n".join([includes, PROBE_START, "int main(void) {", *statements, "}"])
    with tempfile.TemporaryDirectory() as folder:
        run(*CLANG, "-o", f"{folder}/probe", "-", text=source)
        return to_facts(run(f"{folder}/probe"))


def to_facts(text: str) -> Facts:
    return dict(line.split(": ", 1) for line in text.splitlines())


def promised_fields(struct: Node) -> list[Node]:
    """A reserved field is there to be replaced, and the offsets and size round it hold it."""
    return [field for field in members(struct, "FieldDecl") if field["name"] != "reserved"]


def describe_struct(struct: Node) -> Iterator[str]:
    name = f"struct {struct['name']}"
    fields = promised_fields(struct)
    bound = "at least " if fields[0]["name"] == "size" else ""
    yield fact(name, words(bound + "%zu bytes", f"sizeof({name})"))
    for field in fields:
        member = field["name"]
        place = f"offsetof({name}, {member})", f"sizeof((({name} *)0)->{member})"
        yield fact(f"{name}.{member}", words(f"offset %zu, %zu bytes, {type_of(field)}", *place))


def describe_enum(enum: Node) -> Iterator[str]:
    name = f"enum {enum['name']}" if enum.get("name") else "enum"
    if enum.get("name", "").startswith("weft_"):
        yield fact(name, words("%zu bytes", f"sizeof({name})"))
    for constant in members(enum, "EnumConstantDecl"):
        if not (constant["name"].startswith("WF_") and COUNT.search(constant["name"])):
            yield fact(f"{name} {constant['name']}", f"integer({constant['name']})")


def describe_default(place: str, type_name: str) -> str:
    if type_name == "size_t" and place.endswith(".size"):
        return f"{place} == sizeof value ? (void){words('its size')} : NUMBER({place})"
    if "*" in type_name or type_name == "weft_values":
        return f"bytes(&{place}, sizeof {place})"
    if array := re.search(r"\[(\d+)\]$", type_name):
        return f"for (int i = 0; i < {array[1]}; i++) NUMBER({place}[i])"
    return f"NUMBER({place})"


def describe_defaults(macro: str, type_name: str, struct: Node) -> Iterator[str]:
    yield f"{{ static const {type_name} value = {macro};"
    for field in promised_fields(struct):
        name = field["name"]
        yield fact(f"{macro}.{name}", describe_default(f"value.{name}", type_of(field)))
    yield "}"


def describe_macros(includes: str, structs: dict[str, Node]) -> Iterator[str]:
    listed = run(*CLANG, "-E", "-dM", "-", text=includes)
    macros = re.findall(r"^#define (WEFT_\w+)(\([^)]*\))? (.+)", listed, re.MULTILINE)
    for name, parameters, body in sorted(macros):
        if name in ("WEFT_VERSION_MINOR", "WEFT_VERSION_PATCH"):
            continue
        if parameters:
            yield fact(f"macro {name}", words(f"takes ({re.sub(r'[a-z_]+', '_', parameters[1:])}"))
        elif sized := re.match(r"\{ *sizeof\((\w+)\)", body):
            yield from describe_defaults(name, sized[1], structs[sized[1]])
        elif re.search(r"[{\"]|WEFT_EXPORT", body):
            yield fact(f"macro {name}", words("defined"))
        else:
            yield fact(f"macro {name}", f"NUMBER({name})")


def observe_declarations(includes: str, nodes: list[Node]) -> Facts:
    structs: dict[str, Node] = {}
    statements: list[str] = []
    for node in nodes:
        name = node.get("name", "")
        if node["kind"] == "EnumDecl":
            if members(node, "EnumConstantDecl")[0]["name"].startswith("WEFT_"):
                statements += describe_enum(node)
        elif not name.startswith("weft_"):
            continue
        elif node["kind"] == "RecordDecl" and node.get("completeDefinition"):
            structs[name] = node
            statements += describe_struct(node)
        elif node["kind"] == "TypedefDecl":
            statements.append(fact(f"typedef {name}", words(type_of(node))))
            if type_of(node) in structs:
                structs[name] = structs[type_of(node)]
    return evaluate(includes, [*statements, *describe_macros(includes, structs)])


def observe_library(build: Path, library: str, nodes: list[Node]) -> Facts:
    path = build / f"{library}.so"
    prototypes = {node["name"]: type_of(node) for node in nodes if node["kind"] == "FunctionDecl"}
    soname = re.search(r"SONAME.*\[(.*)\]", run("readelf", "-d", path))
    facts = {f"{library} soname": soname[1] if soname else "none"}
    symbols = run("nm", "--dynamic", "--defined-only", path).splitlines()
    for name in sorted(line.split()[-1] for line in symbols):
        facts[f"{library} {name}"] = prototypes.get(name, "undeclared")
    return facts


def observe_api(build: Path) -> Facts:
    headers = sorted(path.name for path in (ROOT / "include/weft").glob("*.h"))
    includes = "".join(f"#include <weft/{header}>\n" for header in headers)
    nodes = parse(includes)
    facts = {f"header weft/{header}": "exists" for header in headers}
    for library in LIBRARIES:
        facts |= observe_library(build, library, nodes)
    return facts | observe_declarations(includes, nodes)


def observe_graphs(build: Path) -> Facts:
    headers = sorted(path for path in ROOT.glob("src/ops/*/*.h") if path.stem == path.parent.name)
    includes = "".join(f'#include "{header}"\n' for header in headers)
    statements: list[str] = []
    for node in parse(includes):
        constants = members(node, "EnumConstantDecl")
        if any(constant["name"] in STORED_ENUMS for constant in constants):
            statements += describe_enum(node)
    return to_facts(run(build / "tests/graph_vocabulary")) | evaluate(includes, statements)
