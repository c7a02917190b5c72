#include "base/error.h"

#include <stdio.h>
#include <string.h>

#include "platform/thread_local.h"

typedef struct last_error {
    char message[WF_MESSAGE_BYTES];
    weft_status status;
    uint64_t failure_count;
} last_error;

static last_error *this_thread(void) {
    static WF_THREAD_LOCAL last_error error;
    return wf_this_threads_copy(&error);
}

const char *weft_last_error(void) {
    return this_thread()->message;
}

weft_status weft_last_status(void) {
    return this_thread()->status;
}

uint64_t wf_failure_count(void) {
    return this_thread()->failure_count;
}

void wf_set_error_from_list(weft_status status, const char *format, va_list arguments) {
    char message[WF_MESSAGE_BYTES]; /* an argument may be the last message itself */
    if (vsnprintf(message, sizeof message, format, arguments) >= (int)sizeof message)
        memcpy(message + sizeof message - sizeof "...", "...", sizeof "...");
    memcpy(this_thread()->message, message, strlen(message) + 1);
    this_thread()->status = status;
    this_thread()->failure_count++;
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
    return wf_fail(this_thread()->status, "%s: %s", context, this_thread()->message);
}

void wf_note_null(const char *what) {
    if (this_thread()->status == WEFT_OK)
        wf_set_error(WEFT_ERROR_ARGUMENT, "the %s is NULL", what);
}
