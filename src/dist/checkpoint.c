/* Checkpoints that only rank 0 touches, so the ranks need share no file system. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "dist/communicator.h"

static weft_status save(weft_executor *executor, weft_communicator *c, const char *path,
                        const weft_save_options *options) {
    WF_TRY(wf_confer(c, WF_TO_SAVE, 0, WEFT_OK));
    return wf_confer(c, WF_TO_SAVE, 0, c->rank ? WEFT_OK : weft_save(executor, path, options));
}

weft_status weft_distributed_save(weft_executor *executor, weft_communicator *c, const char *path,
                                  const weft_save_options *options) {
    WF_TRY(wf_enter_collective(c));
    return wf_exit_collective(c, save(executor, c, path, options));
}

typedef struct contents {
    void *bytes;
    size_t size;
} contents;

static weft_status allocate_contents(const weft_communicator *c, contents *file) {
    file->bytes = wf_allocate(&c->allocator, file->size);
    return file->bytes ? WEFT_OK : WEFT_ERROR_MEMORY;
}

static weft_status read_stream(const weft_communicator *c, FILE *stream, const char *path,
                               contents *file) {
    struct stat about;
    if (fstat(fileno(stream), &about) != 0 || !S_ISREG(about.st_mode))
        return wf_fail(WEFT_ERROR_IO, "%s is not a regular file", path);
    file->size = (size_t)about.st_size;
    WF_TRY(allocate_contents(c, file));
    if (fread(file->bytes, 1, file->size, stream) != file->size)
        return wf_fail(WEFT_ERROR_IO, "cannot read all of %s", path);
    return WEFT_OK;
}

static weft_status read_contents(const weft_communicator *c, const char *path, contents *file) {
    if (!path)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the path is NULL");
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return wf_fail(WEFT_ERROR_IO, "cannot open %s: %s", path, strerror(errno));
    const weft_status status = read_stream(c, stream, path, file);
    (void)fclose(stream);
    return status;
}

static weft_status hand_out(weft_communicator *c, const char *path, contents *file) {
    wf_transport *t = c->transport;
    WF_TRY(wf_confer(c, WF_TO_LOAD, 0, c->rank ? WEFT_OK : read_contents(c, path, file)));
    WF_TRY(wf_note_transfer(c, t->functions->broadcast(t, &file->size, sizeof file->size, 0)));
    WF_TRY(wf_confer(c, WF_TO_LOAD, 0, c->rank ? allocate_contents(c, file) : WEFT_OK));
    return wf_note_transfer(c, t->functions->broadcast(t, file->bytes, file->size, 0));
}

static weft_status load(weft_executor *executor, weft_communicator *c, const char *path,
                        const weft_load_options *options) {
    if (c->size == 1)
        return weft_load(executor, path, options);
    contents file = {0};
    weft_status status = hand_out(c, path, &file);
    if (status == WEFT_OK)
        status = wf_confer(c, WF_TO_LOAD, 0,
                           weft_load_from_memory(executor, file.bytes, file.size, options));
    wf_release(&c->allocator, file.bytes);
    WF_TRY(status);
    weft_value *state = weft_find(weft_executor_graph(executor), WF_RANDOM_STATE_NAME);
    const bool draws = weft_value_role(state) == WEFT_TRAINING_STATE;
    return wf_share_variables(c, executor, (weft_values){&state, draws});
}

weft_status weft_distributed_load(weft_executor *executor, weft_communicator *c, const char *path,
                                  const weft_load_options *options) {
    WF_TRY(wf_enter_collective(c));
    return wf_exit_collective(c, load(executor, c, path, options));
}
