#include "base/text.h"

#include <stdbool.h>
#include <string.h>

#include "base/error.h"

int wf_character_length(const char *character) {
    const unsigned char *text = (const unsigned char *)character;
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (text[0] < 0x80)
        return 1;
    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return 0;
    const int length = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
    uint32_t code = text[0] & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
    return code >= smallest[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

const char *wf_skip_utf8(const char *text) {
    for (int length; *text && (length = wf_character_length(text));)
        text += length;
    return text;
}

static int lower_case(char c) {
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

bool wf_equal_in_any_case(const char *a, const char *b) {
    for (; *a && lower_case(*a) == lower_case(*b); a++)
        b++;
    return !*a && !*b;
}

weft_status wf_check_name(const char *name) {
    if (!name || !*name)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a name cannot be NULL or empty");
    if (!memchr(name, 0, WF_MAX_NAME_BYTES + 1))
        return wf_fail(WEFT_ERROR_ARGUMENT, "a name is longer than %d bytes", WF_MAX_NAME_BYTES);
    const char *end = wf_skip_utf8(name);
    if (*end)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a name is not UTF-8 after \"%.*s\"", (int)(end - name),
                       name);
    return WEFT_OK;
}
