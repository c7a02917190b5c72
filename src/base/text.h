/* Checks on text. */
#ifndef WF_BASE_TEXT_H
#define WF_BASE_TEXT_H

#include <stdbool.h>

#include <weft/base.h>

#include "base/limits.h"

/* The bytes of the character that starts here, or 0 if it is not UTF-8. */
int wf_character_length(const char *character);

/* The first byte that is not UTF-8, or else the terminator. */
const char *wf_skip_utf8(const char *text);

/* Whether they differ only in the case of ASCII letters. strcasecmp() would follow the locale. */
bool wf_equal_in_any_case(const char *a, const char *b);

/* A name is non-empty UTF-8 of at most WF_MAX_NAME_BYTES, so that every file format can hold it. */
weft_status wf_check_name(const char *name);

#endif
