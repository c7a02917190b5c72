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

weft_status wf_check_name(const char *name) {
    if (!name || !*name)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a name cannot be NULL or empty");
    if (strnlen(name, WF_MAX_NAME_BYTES + 1) > WF_MAX_NAME_BYTES)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a name is longer than %d bytes", WF_MAX_NAME_BYTES);
    for (int at = 0; name[at];) {
        const int length = wf_character_length(name + at);
        if (!length)
            return wf_fail(WEFT_ERROR_ARGUMENT, "a name is not UTF-8 after \"%.*s\"", at, name);
        at += length;
    }
    return WEFT_OK;
}
