/* Checkpoints that only rank 0 touches, so the ranks need share no file system. */
#include "base/memory.h"
#include "dist/communicator.h"
#include "graph/variables/random_state.h"
#include "io/file.h"

weft_status weft_distributed_save(weft_executor *executor, weft_communicator *c, const char *path,
                                  const weft_save_options *options) {
    WF_TRY(wf_enter_collective(c));
    weft_status status = wf_check_ranks(c, WF_TO_SAVE, 0, WEFT_OK);
    if (status == WEFT_OK)
        status = wf_check_ranks(c, WF_TO_SAVE, 0,
                                c->rank ? WEFT_OK : weft_save(executor, path, options));
    return wf_exit_collective(c, status);
}

typedef struct contents {
    void *bytes;
    size_t size;
} contents;

static weft_status allocate_contents(const weft_communicator *c, contents *file) {
    file->bytes = wf_allocate(&c->allocator, file->size);
    return file->bytes ? WEFT_OK : WEFT_ERROR_MEMORY;
}

static weft_status read_contents(const weft_communicator *c, const char *path, contents *file) {
    wf_source source;
    weft_status status = wf_source_open(&source, path);
    file->size = (size_t)source.size;
    status = status ? status : allocate_contents(c, file);
    status = status ? status : wf_source_read(&source, 0, file->bytes, file->size);
    wf_source_close(&source);
    return status ? wf_fail(status, "%s: %s", source.name, weft_last_error()) : WEFT_OK;
}

static weft_status hand_out(weft_communicator *c, const char *path, contents *file) {
    wf_transport *t = c->transport;
    WF_TRY(wf_check_ranks(c, WF_TO_LOAD, 0, c->rank ? WEFT_OK : read_contents(c, path, file)));
    WF_TRY(wf_note_transfer(c, t->functions->broadcast(t, &file->size, sizeof file->size, 0)));
    WF_TRY(wf_check_ranks(c, WF_TO_LOAD, 0, c->rank ? allocate_contents(c, file) : WEFT_OK));
    return wf_note_transfer(c, t->functions->broadcast(t, file->bytes, file->size, 0));
}

static weft_status load(weft_executor *executor, weft_communicator *c, const char *path,
                        const weft_load_options *options) {
    if (c->size == 1)
        return weft_load(executor, path, options);
    contents file = {0};
    weft_status status = hand_out(c, path, &file);
    if (status == WEFT_OK)
        status = wf_check_ranks(c, WF_TO_LOAD, 0,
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
