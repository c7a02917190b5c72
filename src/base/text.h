/* Checks on text. */
#ifndef WF_BASE_TEXT_H
#define WF_BASE_TEXT_H

#include <weft/base.h>

#include "base/limits.h"

/* The bytes of the character that starts here, or 0 if it is not UTF-8. */
int wf_character_length(const char *character);

/* A name is non-empty UTF-8 of at most WF_MAX_NAME_BYTES, so that every file format can hold it. */
weft_status wf_check_name(const char *name);

#endif
