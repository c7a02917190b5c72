/* GPT-2's rule for splitting text into words: WF_WORD_PATTERN. The classes of characters come from
 * a table, because the C library's depend on the locale. */
#include <string.h>

#include "base/text.h"
#include "io/tokenizer.h"
#include "io/unicode_classes.h"

typedef struct character {
    wf_character_class kind;
    size_t length;
} character;

size_t wf_decode_utf8(const char *text, size_t size, uint32_t *code) {
    char terminated[5] = "";
    memcpy(terminated, text, size < 4 ? size : 4);
    const int length = wf_character_length(terminated);
    *code = (unsigned char)text[0] & (length > 1 ? 0x7fU >> length : 0x7fU);
    for (int i = 1; i < length; i++)
        *code = *code << 6 | ((unsigned char)text[i] & 0x3fU);
    return (size_t)length;
}

static character first_character(const char *text, size_t size) {
    uint32_t code = 0;
    const size_t length = wf_decode_utf8(text, size, &code);
    if (!length)
        return (character){WF_OTHER, 1};
    size_t low = 0, high = WF_LENGTH(wf_class_runs);
    while (high - low > 1) {
        const size_t middle = (low + high) / 2;
        if (wf_class_runs[middle] / 4 <= code)
            low = middle;
        else
            high = middle;
    }
    return (character){(wf_character_class)(wf_class_runs[low] % 4), length};
}

static size_t contraction_length(const char *text, size_t size) {
    static const char endings[][4] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (size_t i = 0; text[0] == '\'' && i < WF_LENGTH(endings); i++) {
        const size_t length = strlen(endings[i]);
        if (length <= size && memcmp(text, endings[i], length) == 0)
            return length;
    }
    return 0;
}

size_t wf_word_length(const char *text, size_t size) {
    const size_t contraction = contraction_length(text, size);
    if (contraction)
        return contraction;
    /* One leading space joins whatever follows it. */
    size_t end = text[0] == ' ' && size > 1, last_start = 0;
    const wf_character_class kind = first_character(text + end, size - end).kind;
    while (end < size) {
        const character next = first_character(text + end, size - end);
        if (next.kind != kind)
            break;
        last_start = end;
        end += next.length;
    }
    /* A run of white space leaves its last character to what comes after. */
    return kind == WF_SPACE && end < size && last_start > 0 ? last_start : end;
}
