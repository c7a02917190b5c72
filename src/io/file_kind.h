/* Saying what a file is, once a reader has found that it is not of its own format. */
#ifndef WF_IO_FILE_KIND_H
#define WF_IO_FILE_KIND_H

#include "io/file.h"

/* Words such as "a PNG image" for what starts with these bytes. */
const char *wf_kind_of_bytes(const void *bytes, size_t size);

/* WEFT_ERROR_FORMAT, "`problem`: it is a PNG image". */
weft_status wf_fail_as_other_kind(const wf_source *source, const char *problem);

#endif
