/* GPT-2's rule for splitting text into words: WF_WORD_PATTERN. */
#include <string.h>

#include "io/characters.h"
#include "text/tokenizer.h"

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
    const wf_character_class kind = wf_first_character(text + end, size - end).kind;
    while (end < size) {
        const wf_character next = wf_first_character(text + end, size - end);
        if (next.kind != kind)
            break;
        last_start = end;
        end += next.length;
    }
    /* A run of white space leaves its last character to what comes after. */
    return kind == WF_SPACE && end < size && last_start > 0 ? last_start : end;
}
