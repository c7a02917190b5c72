/* Text that is written as snprintf would: what does not fit is only counted. */
#ifndef WF_BASE_WRITER_H
#define WF_BASE_WRITER_H

#include "base/error.h"

typedef struct wf_writer {
    char *text;
    size_t capacity, length;
} wf_writer;

/* `text` may be NULL. Otherwise it is terminated after every call. */
wf_writer wf_writer_on(char *text, size_t capacity);
void wf_write(wf_writer *out, const char *format, ...) WF_PRINTF(2);

/* The byte `at`, of the UTF-8 text `start`. XML has no way to hold U+FFFE or U+FFFF, so their last
 * byte is changed to make U+FFFD. */
char wf_byte_for_xml(const char *start, const char *at);

#endif
