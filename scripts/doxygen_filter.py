#!/usr/bin/env python3
"""Usage: doxygen_filter.py HEADER

Prints a public header with its plain comments turned into Doxygen's, so that the headers need no
markup. CONTRIBUTING.md says which declarations a comment describes.
"""

import re
import sys
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from textwrap import dedent

COMMENT = r"/\*(?:(?!\*/).)*\*/"
BODY = rf"\{{(?:{COMMENT}|[^}}])*\}}"
DIRECTIVE = r"#(?:\\\n|[^\n])*"


def items_of(code: str) -> re.Pattern[str]:
    """Matches a comment, or else `code` and any remark that follows it on the same line."""
    item = rf"(?P<comment>{COMMENT})|(?P<code>{code})(?: *(?P<remark>{COMMENT}))?"
    return re.compile(rf"(?P<gap>\s*)(?:{item})", re.DOTALL)


DECLARATIONS = items_of(rf"{DIRECTIVE}|[^\s;](?:{BODY}|[^;{{])*;")
FIELDS = items_of(r"[^\s;][^;]*;")
ENUM_VALUES = items_of(r"\w+ = [^,/\n]*[^,/\s],?")
SECTION = re.compile(r"/\* ---- (.*?) ----(.*)", re.DOTALL)


def markup(comment: str) -> str:
    """Doxygen's text for a comment. Indented paragraphs become code, and the rest is escaped."""
    text = re.sub(r"^ *\*(?: |$)", "", comment[2:-2], flags=re.MULTILINE).strip()
    parts = []
    for is_code, paragraphs in groupby(text.split("\n\n"), lambda each: each.startswith("    ")):
        part = "\n\n".join(paragraphs)
        if is_code:
            parts.append(f"\\code\n{dedent(part)}\n\\endcode")
        else:
            escaped = re.sub(r'[\\@&$#<>%"]|--|::', r"\\\g<0>", part)
            parts.append(re.sub(r"`([^`]*)`", r"<tt>\1</tt>", escaped))
    return "\n\n".join(parts)


def documented(code: str, *comments: str | None) -> str:
    text = "\n\n".join(markup(comment) for comment in comments if comment)
    return f"/** {text}\n*/\n{code}" if text else code


def split_fields(code: str) -> list[str]:
    """Turns `double a, b;` into two declarations, since Doxygen would document only one."""
    if "(" in code or "," not in code:
        return [code]
    first, *others = code.rstrip(";").split(",")
    base_type = first.split("*")[0] if "*" in first else first.rsplit(" ", 1)[0]
    return [f"{first};", *(f"{base_type} {other};" for other in others)]


def convert_members(body: str, is_enum: bool) -> Iterator[str]:
    """A comment inside braces describes the next member, and a remark the one before it."""
    comment = None
    for item in (ENUM_VALUES if is_enum else FIELDS).finditer(body):
        if item["code"]:
            for code in [item["code"]] if is_enum else split_fields(item["code"]):
                yield documented(code, comment, item["remark"])
        comment = item["comment"]


def convert_body(code: str) -> str:
    body = re.search(BODY, code, re.DOTALL)
    if not body or code.startswith("#"):
        return code
    before, after = code[: body.start()], code[body.end() :]
    members = convert_members(body[0][1:-1], is_enum="enum" in before.split())
    return "\n".join([f"{before}{{", *members, f"}}{after}"])


def convert(header: str) -> Iterator[str]:
    opening, *items = DECLARATIONS.finditer(re.sub(r"/\* clang-format \w+ \*/\n", "", header))
    yield f"/** \\file\n{markup(opening['comment'])}\n*/"
    comment, in_section = None, False
    for item in items:
        if item["gap"].count("\n") > 1:
            comment = None
        if item["code"]:
            is_condition = re.match(r"#(?!define)", item["code"])
            code = convert_body(item["code"])
            yield code if is_condition else documented(code, comment, item["remark"])
        elif section := SECTION.match(item["comment"]):
            if in_section:
                yield "/** @} */"
            yield f"/** \\name {section[1]}\n{markup(f'/*{section[2]}')}\n@{{ */"
            comment, in_section = None, True
        else:
            comment = item["comment"]
    if in_section:
        yield "/** @} */"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(*convert(Path(sys.argv[1]).read_text(encoding="utf-8")), sep="\n")
