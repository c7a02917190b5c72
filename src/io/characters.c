#include "io/characters.h"

#include <string.h>

#include "base/arithmetic.h"
#include "base/text.h"

size_t wf_decode_utf8(const char *text, size_t size, uint32_t *code) {
    char terminated[5] = "";
    memcpy(terminated, text, size < 4 ? size : 4);
    const int length = wf_character_length(terminated);
    *code = (unsigned char)text[0] & (length > 1 ? 0x7fU >> length : 0x7fU);
    for (int i = 1; i < length; i++)
        *code = *code << 6 | ((unsigned char)text[i] & 0x3fU);
    return (size_t)length;
}

wf_character wf_first_character(const char *text, size_t size) {
    uint32_t code = 0;
    const size_t length = wf_decode_utf8(text, size, &code);
    if (!length)
        return (wf_character){WF_OTHER, 1};
    size_t low = 0, high = WF_LENGTH(wf_class_runs);
    while (high - low > 1) {
        const size_t middle = (low + high) / 2;
        if (wf_class_runs[middle] / 4 <= code)
            low = middle;
        else
            high = middle;
    }
    return (wf_character){(wf_character_class)(wf_class_runs[low] % 4), length};
}
