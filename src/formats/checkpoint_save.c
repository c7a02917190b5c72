/* Saving an executor's variables as a checkpoint. A save first lists the tensors and builds the
 * metadata, and then writes them as safetensors. It reads the executor's state throughout, so no
 * run can update a variable in between. */
#include "base/options.h"
#include "formats/checkpoint.h"
#include "io/json_text.h"

typedef struct saver {
    weft_executor *executor;
    const wf_checkpoint_contents *contents;
    weft_save_options options;
    WF_LIST(weft_named_tensor) tensors;
    json_t *metadata, *training_state, *statistics;
    wf_name_map chosen; /* the variables that the options list, which may repeat one */
} saver;

static weft_status add_slot(saver *s, const wf_slot *slot, const weft_tensor *elements) {
    json_t *names = slot->role == WEFT_TRAINING_STATE ? s->training_state
                    : slot->role == WEFT_STATISTICS   ? s->statistics
                                                      : NULL;
    if (names && json_array_append_new(names, json_string(slot->name)))
        return WF_JSON_MEMORY_FAILURE;
    const weft_named_tensor named = {slot->name, *elements};
    return WF_APPEND(&s->executor->allocator, &s->tensors, named);
}

/* A tied variable is stored once. The metadata maps each of its other names to the stored one. */
static weft_status note_tie(const saver *s, const char *alias, const char *name) {
    if (json_object_get(s->metadata, alias))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the tied name %s is a key of the metadata too", alias);
    return wf_put_note(s->metadata, alias, name);
}

static weft_status add_variable(saver *s, const weft_value *variable) {
    wf_slot *slot = wf_state_slot(s->executor, variable->name, weft_value_role(variable));
    if (!slot)
        return WEFT_ERROR_MEMORY;
    if (slot->skipped)
        return WEFT_OK;
    const bool is_packed = wf_is_only_packed(slot, variable);
    if (!is_packed)
        WF_TRY(wf_materialize(s->executor, slot, variable));
    for (const wf_alias *alias = variable->node->leaf->aliases; alias; alias = alias->next)
        WF_TRY(note_tie(s, alias->name, variable->name));
    const weft_tensor no_data =
        weft_tensor_view(NULL, wf_dtype_of(variable), *wf_shape_of(variable), 0);
    return add_slot(s, slot, is_packed ? &no_data : &slot->tensor);
}

/* Adds the saved statistics, and finds out whether the executor has any training state. */
static weft_status add_statistics(saver *s, bool *trains) {
    weft_status status = WEFT_OK;
    wf_lock(&s->executor->mutex);
    for (size_t i = 0; status == WEFT_OK && i < s->executor->state.all.count; i++) {
        const wf_slot *slot = s->executor->state.all.items[i];
        *trains |= slot->role == WEFT_TRAINING_STATE && (slot->in_a_plan || slot->has_value);
        if (slot->role == WEFT_STATISTICS && slot->has_value && s->options.statistics)
            status = add_slot(s, slot, &slot->tensor);
    }
    wf_unlock(&s->executor->mutex);
    return status;
}

weft_status wf_put_as_text(json_t *metadata, const char *key, const json_t *json) {
    weft_allocator allocator; /* the C library's, as for the rest of the JSON */
    WF_TRY(wf_choose_allocator(&allocator, NULL, NULL));
    json_t *text = wf_json_as_string(&allocator, json);
    if (json_object_set_new(metadata, key, text))
        return WF_JSON_MEMORY_FAILURE;
    return wf_check_json_limits(json_string_value(text), json_string_length(text));
}

static weft_status note_names(json_t *metadata, const char *key, const json_t *names) {
    return json_array_size(names) ? wf_put_as_text(metadata, key, names) : WEFT_OK;
}

static weft_status note_chosen_variables(saver *s) {
    const weft_values listed = s->options.variables;
    if (listed.items && listed.count == 0) {
        WF_TRY(weft_graph_status(s->executor->graph)); /* which says why a search found none */
        return wf_fail(WEFT_ERROR_ARGUMENT, "the list of variables to save is empty");
    }
    if (listed.count && s->contents->metadata)
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "a saved graph holds all its variables, so the options cannot list any");
    for (size_t i = 0; i < listed.count; i++) {
        weft_value *variable = listed.items ? listed.items[i] : NULL;
        if (!variable || !weft_value_role(variable) || variable->node->graph != s->executor->graph)
            return wf_fail(WEFT_ERROR_ARGUMENT,
                           "item %zu of the variables to save is no variable of this graph", i);
        WF_TRY(wf_name_map_put(&s->chosen, &s->executor->allocator, variable->name, variable));
    }
    return WEFT_OK;
}

static bool is_to_be_saved(const saver *s, const weft_value *variable, bool trains) {
    if (s->chosen.count && !wf_name_map_get(&s->chosen, variable->name))
        return false;
    return weft_value_role(variable) != WEFT_TRAINING_STATE ||
           (trains && s->options.training_state);
}

static weft_status gather(saver *s) {
    WF_TRY(note_chosen_variables(s));
    WF_TRY(wf_start_metadata(&s->options, &s->metadata));
    WF_TRY(wf_put_note(s->metadata, WF_VERSION_KEY, WF_CHECKPOINT_VERSION));
    if (!s->training_state || !s->statistics ||
        (s->contents->metadata && json_object_update(s->metadata, s->contents->metadata)))
        return WF_JSON_MEMORY_FAILURE;
    bool trains = false;
    WF_TRY(add_statistics(s, &trains));
    const weft_values variables = s->contents->variables;
    for (size_t i = 0; i < variables.count; i++)
        if (is_to_be_saved(s, variables.items[i], trains))
            WF_TRY(add_variable(s, variables.items[i]));
    for (size_t i = 0; i < s->contents->constant_count; i++)
        WF_TRY(WF_APPEND(&s->executor->allocator, &s->tensors, s->contents->constants[i]));
    WF_TRY(note_names(s->metadata, WF_TRAINING_STATE_KEY, s->training_state));
    return note_names(s->metadata, WF_STATISTICS_KEY, s->statistics);
}

static weft_status save(weft_executor *executor, const wf_checkpoint_contents *contents,
                        wf_sink *sink, const weft_save_options *given) {
    saver s = {executor, contents, .options = WEFT_SAVE_DEFAULTS};
    WF_TRY(sink->status);
    WF_TRY(WF_READ_OPTIONS(&s.options, given));
    WF_TRY(wf_acquire_state(executor, false));
    s.training_state = json_array();
    s.statistics = json_array();
    weft_status status = gather(&s);
    if (status == WEFT_OK)
        status = wf_write_safetensors(sink, &(wf_tensors_to_write){&executor->allocator, executor,
                                                                   s.tensors.items, s.tensors.count,
                                                                   s.metadata});
    wf_release_state(executor, false);
    json_decref(s.metadata);
    json_decref(s.training_state);
    json_decref(s.statistics);
    wf_release(&executor->allocator, s.tensors.items);
    wf_name_map_release(&s.chosen, &executor->allocator);
    return status;
}

weft_status wf_save_checkpoint(weft_executor *executor, const wf_checkpoint_contents *contents,
                               const wf_destination *to, const weft_save_options *options) {
    if (to->is_memory && !to->size)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the size to set is NULL");
    wf_sink sink;
    if (to->is_memory)
        wf_sink_to_memory(&sink, to->bytes, to->bytes ? to->capacity : 0);
    else
        wf_sink_open(&sink, to->path);
    if (wf_sink_finish(&sink, save(executor, contents, &sink, options)))
        return wf_fail_within("%s", sink.name);
    if (to->is_memory)
        *to->size = sink.size;
    if (to->bytes && sink.size > to->capacity)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the checkpoint has %zu bytes, but the buffer only %zu",
                       *to->size, to->capacity);
    return WEFT_OK;
}

static weft_status save_variables(weft_executor *executor, const wf_destination *to,
                                  const weft_save_options *options) {
    if (!executor)
        return wf_fail_null("executor");
    const wf_checkpoint_contents contents = {.variables = weft_graph_variables(executor->graph)};
    return wf_save_checkpoint(executor, &contents, to, options);
}

weft_status weft_save(weft_executor *executor, const char *path, const weft_save_options *options) {
    return save_variables(executor, &(wf_destination){.path = path}, options);
}

weft_status weft_save_to_memory(weft_executor *executor, void *bytes, size_t capacity, size_t *size,
                                const weft_save_options *options) {
    return save_variables(executor, &(wf_destination){NULL, true, bytes, capacity, size}, options);
}
