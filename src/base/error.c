#include "base/error.h"

#include <stdio.h>
#include <string.h>

static _Thread_local char last_message[WF_MESSAGE_BYTES];
static _Thread_local weft_status last_status;
static _Thread_local uint64_t failure_count;

const char *weft_last_error(void) {
    return last_message;
}

weft_status weft_last_status(void) {
    return last_status;
}

uint64_t wf_failure_count(void) {
    return failure_count;
}

void wf_set_error_from_list(weft_status status, const char *format, va_list arguments) {
    char message[WF_MESSAGE_BYTES]; /* an argument may be the last message itself */
    if (vsnprintf(message, sizeof message, format, arguments) >= (int)sizeof message)
        memcpy(message + sizeof message - sizeof "...", "...", sizeof "...");
    memcpy(last_message, message, strlen(message) + 1);
    last_status = status;
    failure_count++;
}

void wf_set_error(weft_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    wf_set_error_from_list(status, format, arguments);
    va_end(arguments);
}

weft_status wf_fail_within(const char *format, ...) {
    char context[WF_MESSAGE_BYTES / 4];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    return wf_fail(last_status, "%s: %s", context, last_message);
}

void wf_note_null(const char *what) {
    if (last_status == WEFT_OK)
        wf_set_error(WEFT_ERROR_ARGUMENT, "the %s is NULL", what);
}
