/* Recording failures in the thread's last error. */
#ifndef WF_BASE_ERROR_H
#define WF_BASE_ERROR_H

#include <stdarg.h>

#include <weft/base.h>

#define WF_PRINTF(format_index) WEFT_PRINTF(format_index)

enum { WF_MESSAGE_BYTES = 2048 };

void wf_set_error(weft_status status, const char *format, ...) WF_PRINTF(2);
void wf_set_error_from_list(weft_status status, const char *format, va_list arguments);

/* Sets the last error and yields `status`. A macro, so that analysers see which status it is. */
#define wf_fail(status, ...) (wf_set_error((status), __VA_ARGS__), (status))

/* Puts "context: " in front of the last error, and returns that error's status. */
weft_status wf_fail_within(const char *format, ...) WF_PRINTF(1);

/* For a NULL handle. If the thread has a last error, that probably produced the NULL and explains
 * more, so its message stays. */
void wf_note_null(const char *what);
#define wf_fail_null(what) (wf_note_null(what), WEFT_ERROR_ARGUMENT)

/* Goes up with each failure on this thread: tells whether a callback left a message. */
uint64_t wf_failure_count(void);

/* Returns from the calling function if `call` fails. */
#define WF_TRY(call)                                                                               \
    do {                                                                                           \
        const weft_status wf_tried = (call);                                                       \
        if (wf_tried != WEFT_OK)                                                                   \
            return wf_tried;                                                                       \
    } while (0)

#endif
