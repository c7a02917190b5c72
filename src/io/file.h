/* Bytes in and out, from and to a file or the caller's memory. Messages do not name the file: the
 * caller puts `name` in front of all its failures, with wf_fail_within(). */
#ifndef WF_IO_FILE_H
#define WF_IO_FILE_H

#include "base/error.h"
#include "platform/files.h"
#include "platform/mapping.h"

typedef struct wf_source {
    const char *name; /* the borrowed path, or "memory" */
    uint64_t size;
    const unsigned char *memory; /* NULL for a file */
    int file;
} wf_source;

/* Even if these fail, the source has a name and may be closed. They borrow their argument. */
weft_status wf_source_open(wf_source *source, const char *path);
weft_status wf_source_from_memory(wf_source *source, const void *bytes, size_t size);
void wf_source_close(wf_source *source);

/* Reads exactly `count` bytes. A range that passes the end is WEFT_ERROR_FORMAT, "truncated". */
weft_status wf_source_read(const wf_source *source, uint64_t offset, void *to, size_t count);

/* For a source that is a file. The mapping outlives the source, until wf_unmap_file(). */
weft_status wf_source_map(const wf_source *source, wf_mapping *mapping);

/* The first failure sticks, and later writes do nothing, so only wf_sink_finish() needs a check:
 *
 *     wf_sink sink;
 *     wf_sink_open(&sink, path);
 *     wf_sink_write(&sink, header, sizeof header);
 *     return wf_sink_finish(&sink, write_the_rest(&sink)); */
typedef struct wf_sink {
    const char *name; /* the borrowed path, or "memory" */
    uint64_t size;    /* of all that was written, whether or not it fitted */
    weft_status status;
    unsigned char *memory;
    size_t capacity; /* of the memory */
    wf_draft draft;  /* its file is WF_NO_FILE if the bytes go to memory */
    size_t buffered;
    unsigned char buffer[4096];
} wf_sink;

/* Writes to a temporary file beside `path`, or beside what `path` links to. It gets the access of
 * the file that it is to replace. Finish the sink even if this fails. */
weft_status wf_sink_open(wf_sink *sink, const char *path);

/* Counts every byte, and stores those that fit, as snprintf does. `memory` may be NULL. */
void wf_sink_to_memory(wf_sink *sink, void *memory, size_t capacity);

weft_status wf_sink_write(wf_sink *sink, const void *bytes, size_t count);

/* For a sink to a file: hands the system what has been written, so that a full disk shows. */
weft_status wf_sink_flush(wf_sink *sink);

/* For short texts: under 512 bytes. */
weft_status wf_sink_print(wf_sink *sink, const char *format, ...) WF_PRINTF(2);

/* If `status` and every write were WEFT_OK, makes the file durable and puts it in the target's
 * place in one step. Otherwise removes it, leaves the target alone and returns that failure. */
weft_status wf_sink_finish(wf_sink *sink, weft_status status);

#endif
