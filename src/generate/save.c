/* Writing generated C to its two files. */
#include <stdio.h>
#include <string.h>

#include <weft/generate.h>

#include "io/file.h"

static weft_status write_draft(wf_sink *sink, char *path, const char *folder, const char *name,
                               char extension, const char *text) {
    if (snprintf(path, WF_PATH_BYTES, "%s/%s.%c", folder, name, extension) >= WF_PATH_BYTES)
        return wf_fail(WEFT_ERROR_IO, "%s: the path is too long", folder);
    if (wf_sink_open(sink, path) || wf_sink_write(sink, text, strlen(text)))
        return wf_fail_within("%s", path);
    return WEFT_OK;
}

static weft_status finish(wf_sink *sink, weft_status written) {
    const weft_status status = wf_sink_finish(sink, written);
    return status && !written ? wf_fail_within("%s", sink->name) : status;
}

weft_status weft_save_code(const weft_code *code, const char *folder) {
    if (!code)
        return wf_fail_null("code");
    if (!folder || !*folder)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the folder is NULL or empty");
    char header_path[WF_PATH_BYTES], source_path[WF_PATH_BYTES];
    wf_sink header, source;
    wf_sink_to_memory(&header, NULL, 0);
    wf_sink_to_memory(&source, NULL, 0);
    weft_status status = write_draft(&header, header_path, folder, code->name, 'h', code->header);
    if (status == WEFT_OK)
        status = write_draft(&source, source_path, folder, code->name, 'c', code->source);
    return finish(&header, finish(&source, status));
}
