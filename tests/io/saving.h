#ifndef WF_TESTS_IO_SAVING_H
#define WF_TESTS_IO_SAVING_H

#include "io/file.h"

/* Writes a whole file through a sink. An `outcome` other than WEFT_OK abandons it at the end. */
static inline weft_status save(const char *path, const void *bytes, size_t size,
                               weft_status outcome) {
    wf_sink sink;
    wf_sink_open(&sink, path);
    wf_sink_write(&sink, bytes, size);
    return wf_sink_finish(&sink, outcome);
}

#endif
