/* The shared core library exports only its public API, so this reaches its last error through
 * that. The static libraries use the core's own functions. */
#include "base/error.h"

#include <stdio.h>

#include <weft/op.h>

void wf_set_error(weft_status status, const char *format, ...) {
    char message[WF_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    weft_op_fail(status, "%s", message);
}

void wf_note_null(const char *what) {
    if (weft_last_status() == WEFT_OK)
        weft_op_fail(WEFT_ERROR_ARGUMENT, "the %s is NULL", what);
}
