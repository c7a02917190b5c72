"""Writes src/text/unicode_classes.h, the tokenizer's table of letters, numbers and white space.

Usage: python scripts/unicode_classes.py > src/text/unicode_classes.h

It needs unicodedata2==16.0.0, which has the Unicode version of the tokenizers library.
"""

import sys
from itertools import groupby

import unicodedata2

OTHER, LETTER, NUMBER, SPACE = range(4)
PER_LINE = 9

HEAD = """\
/* Made by scripts/unicode_classes.py from the general categories of Unicode {version}. */
#ifndef WF_IO_UNICODE_CLASSES_H
#define WF_IO_UNICODE_CLASSES_H

#include <stdint.h>

typedef enum wf_character_class {{ WF_OTHER, WF_LETTER, WF_NUMBER, WF_SPACE }} wf_character_class;

/* Where each run of code points starts, times four, plus its class. */
/* clang-format off */
static const uint32_t wf_class_runs[] = {{"""

TAIL = """\
};
/* clang-format on */

#endif"""


def class_of(code: int) -> int:
    if chr(code) in "\t\n\v\f\r\x85":
        return SPACE
    return {"L": LETTER, "N": NUMBER, "Z": SPACE}.get(unicodedata2.category(chr(code))[0], OTHER)


def main() -> None:
    runs = groupby(range(sys.maxunicode + 1), class_of)
    entries = [f"0x{next(codes) * 4 + kind:06x}," for kind, codes in runs]
    print(HEAD.format(version=unicodedata2.unidata_version))
    for first in range(0, len(entries), PER_LINE):
        print("   ", *entries[first : first + PER_LINE])
    print(TAIL)


if __name__ == "__main__":
    main()
