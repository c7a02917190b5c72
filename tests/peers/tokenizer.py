"""Compares the tokenizer with the tokenizers library.

Usage: python tests/peers/tokenizer.py LIBWEFT FOLDER...

Each folder has a model's tokenizer.json. Characters that are newer than PCRE2's Unicode are left
out. A text with a byte that the vocabulary lacks must be refused; the peer drops such a byte.
"""

import ctypes as c
import json
import random
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tokenizers

# Newer models write out a pattern like this one, so each vocabulary is tried with it too.
WRITTEN_PATTERN = r"(?i:'[a-z])|\p{Lu}?\p{Ll}+|\p{N}{1,3}|[^\S\n]*\n+|(?=,)|\s+(?!\S)"


def known_characters(weft: c.CDLL) -> list[str]:
    """Those that are assigned in the Unicode of the PCRE2 that the library has loaded."""
    compile_pattern, match = weft.pcre2_compile_8, weft.pcre2_match_8
    compile_pattern.restype = weft.pcre2_match_data_create_8.restype = c.c_void_p
    utf, terminated, zero = 0x80000, c.c_size_t(-1), c.c_size_t(0)
    errors = c.byref(c.c_int()), c.byref(c.c_size_t())
    unassigned = c.c_void_p(compile_pattern(rb"\p{Cn}", terminated, utf, *errors, None))
    data = c.c_void_p(weft.pcre2_match_data_create_8(1, None))
    planes = map(chr, [*range(0xD800), *range(0xE000, 0x33000), *range(0xE0000, 0xE0200)])
    return [x for x in planes if match(unassigned, x.encode(), terminated, zero, 0, data, None) < 0]


def hard_texts(characters: Sequence[str], added: Sequence[str]) -> Iterator[str]:
    """Each character beside a letter, a digit and a space, and then mixtures of awkward pieces."""
    for first in range(0, len(characters), 16):
        yield "".join(f"{x}'s {x}1" for x in characters[first : first + 16])
    pieces = [*" \t\n\r\x00\x1c\x85\xa0\u180e\u2003\u200b\u3000'sdtS1²٣é猫🐈\u0301.,-"]
    pieces += ["  ", "'re", "'ll", "'ve", " the", "ing", "2024", "<|endof", *added]
    generator = random.Random(0)
    for _ in range(5000):
        yield "".join(generator.choices(pieces, k=generator.randrange(12)))
    yield "a" * 20000
    yield " " * 20000 + "a"
    yield Path(__file__).read_text(encoding="utf-8")


def compare(weft: c.CDLL, name: str, description: Any, characters: Sequence[str]) -> bool:
    source = json.dumps(description).encode()
    peer = tokenizers.Tokenizer.from_str(source.decode())
    ours = c.c_void_p(weft.weft_tokenizer_open_from_memory(source, c.c_size_t(len(source)), None))
    if not ours:
        sys.exit(f"{name}: {weft.weft_last_error().decode()}")
    texts = list(hard_texts(characters, [each["content"] for each in description["added_tokens"]]))
    wrong, refused = [], 0
    for text in texts:
        data = text.encode()
        size, tokens = c.c_size_t(len(data)), (c.c_int64 * len(data))()
        count = weft.weft_tokenize(ours, data, size, tokens, size)
        expected = peer.encode(text, add_special_tokens=False).ids
        lacks_byte = count < 0 and b"lacks the byte" in weft.weft_last_error()
        if lacks_byte and peer.decode(expected, skip_special_tokens=False) != text:
            refused += 1
        elif count < 0 or tokens[:count] != expected:
            wrong.append(text[:20])
    weft.weft_tokenizer_free(ours)
    print("FAIL" if wrong else "ok  ", f"{name}: of {len(texts)} texts, {refused} lack a byte and")
    print(f"     {len(wrong)} tokenize otherwise {wrong[:9]}", flush=True)
    return not wrong


def main() -> int:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    weft = c.CDLL(str(Path(sys.argv[1]).resolve()))
    weft.weft_tokenizer_open_from_memory.restype = c.c_void_p
    weft.weft_tokenize.restype = c.c_int64
    weft.weft_last_error.restype = c.c_char_p
    characters, results = known_characters(weft), []
    for folder in sys.argv[2:]:
        description = json.loads(Path(folder, "tokenizer.json").read_bytes())
        results.append(compare(weft, folder, description, characters))
        split = {"type": "Split", "pattern": {"Regex": WRITTEN_PATTERN}, "behavior": "Isolated"}
        spell = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
        steps = [{**split, "invert": False}, {**spell, "use_regex": False}]
        description["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
        results.append(compare(weft, "with a written pattern", description, characters[:2000]))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
