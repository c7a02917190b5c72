/* Loading a checkpoint into an executor.
 *
 * 1. match() pairs the file's tensors with the executor's slots by name. It collects every missing
 *    or mismatched name, so that one message lists them all.
 * 2. read_into_new_memory() reads each matched tensor, and leaves its slot as it was. Under the
 *    option map_weights, borrow() finds the large ones in the mapped file instead.
 * 3. swap_in() gives each slot its new memory. Nothing can fail from here on, which is why a load
 *    that fails changes no variable.
 *
 * The load has the executor's state to itself through all three steps. */
#include <stdio.h>
#include <string.h>

#include "base/options.h"
#include "base/text.h"
#include "formats/checkpoint.h"
#include "graph/names.h"
#include "graph/variables/first_value.h"

/* What one slot will receive if the load succeeds. */
typedef struct pending_load {
    wf_slot *slot;
    const wf_stored_tensor *stored; /* NULL for training state that is skipped */
    weft_tensor tensor;             /* its data is the new device memory */
    const void *borrowed;           /* or else this is where its elements lie */
} pending_load;

/* The first few of one kind of problem, and how many there are. */
typedef struct problems {
    char text[WF_MESSAGE_BYTES / 4];
    size_t count, listed;
} problems;

typedef struct loader {
    weft_executor *executor;
    const weft_tensor_file *file;
    weft_load_options options;
    weft_values variables;
    bool for_saved_graph, maps;
    wf_mapping mapping;                  /* of the file, until the executor takes it over */
    const char *scope;                   /* what the variables' names have in front of the file's */
    json_t *training_state, *statistics; /* the metadata's lists of names, or NULL */
    bool *accounted_for;                 /* per tensor of the file: it is not extra */
    WF_LIST(pending_load) pending;
    problems missing, mismatched, extra;
} loader;

static void note_problem(problems *list, const char *format, ...) WF_PRINTF(2);
static void note_problem(problems *list, const char *format, ...) {
    char item[sizeof list->text - 2];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(item, sizeof item, format, arguments);
    va_end(arguments);
    const size_t used = strlen(list->text);
    if (list->listed == list->count++ && used + strlen(item) + 2 < sizeof list->text)
        (void)snprintf(list->text + used, sizeof list->text - used, "%s%s",
                       list->listed++ ? ", " : "", item);
}

static void add_problems_to_error(const char *kind, const problems *list) {
    if (list->count)
        wf_set_error(WEFT_ERROR_FORMAT, "%s; %zu %s: %s%s", weft_last_error(), list->count, kind,
                     list->text, list->listed < list->count ? ", ..." : "");
}

static weft_status report_problems(const loader *l) {
    if (l->missing.count + l->mismatched.count + l->extra.count == 0)
        return WEFT_OK;
    wf_set_error(WEFT_ERROR_FORMAT, "it does not match the graph");
    add_problems_to_error("missing", &l->missing);
    add_problems_to_error("mismatched", &l->mismatched);
    add_problems_to_error("not in the graph", &l->extra);
    return WEFT_ERROR_FORMAT;
}

static const wf_stored_tensor *find_and_account_for(const loader *l, const char *prefix,
                                                    const char *name) {
    char full[2 * WF_MAX_NAME_BYTES + 1];
    (void)snprintf(full, sizeof full, "%s%s", prefix, name);
    const wf_stored_tensor *stored = wf_find_stored(l->file, full);
    if (stored)
        l->accounted_for[stored - l->file->tensors] = true;
    return stored;
}

static weft_status hold_same_bytes(const loader *l, const wf_stored_tensor *a,
                                   const wf_stored_tensor *b, bool *same) {
    char first[4096], second[sizeof first];
    *same = a->layout.dtype == b->layout.dtype && a->end - a->begin == b->end - b->begin;
    for (uint64_t at = 0; *same && a != b && at < a->end - a->begin; at += sizeof first) {
        const size_t bytes = (size_t)wf_min(sizeof first, (int64_t)(a->end - a->begin - at));
        WF_TRY(wf_source_read(&l->file->source, a->begin + at, first, bytes));
        WF_TRY(wf_source_read(&l->file->source, b->begin + at, second, bytes));
        *same = memcmp(first, second, bytes) == 0;
    }
    return WEFT_OK;
}

/* A tied variable may be stored under any of its names, or under several that agree. */
static weft_status find_variable(loader *l, const weft_value *variable,
                                 const wf_stored_tensor **found) {
    *found = find_and_account_for(l, l->options.prefix, wf_unscoped(l->scope, variable->name));
    for (const wf_alias *alias = variable->node->leaf->aliases; alias; alias = alias->next) {
        const wf_stored_tensor *other =
            find_and_account_for(l, l->options.prefix, wf_unscoped(l->scope, alias->name));
        bool same = true;
        if (other && *found)
            WF_TRY(hold_same_bytes(l, *found, other, &same));
        if (!same)
            note_problem(&l->mismatched, "%s (tied to %s, but different in the file)", alias->name,
                         variable->name);
        *found = *found ? *found : other;
    }
    return WEFT_OK;
}

static bool can_load(const weft_tensor *stored, const weft_tensor *variable) {
    return (stored->dtype == variable->dtype ||
            (wf_is_float(stored->dtype) && wf_is_float(variable->dtype))) &&
           wf_shapes_equal(&stored->shape, &variable->shape);
}

/* Whether this is a norm's count of its updates. Files from early versions of PyTorch lack it, and
 * others store it in the weights' type or with shape [1]. PyTorch loads all of those. */
static bool is_batch_count(const loader *l, const weft_value *variable) {
    const char *dot = strrchr(variable->name, '.');
    return !l->for_saved_graph && weft_value_role(variable) == WEFT_BUFFER &&
           wf_shape_of(variable)->rank == 0 &&
           strcmp(dot ? dot + 1 : variable->name, "num_batches_tracked") == 0;
}

static bool is_wanted(const loader *l, const wf_slot *slot) {
    return slot->role != WEFT_TRAINING_STATE || l->options.state == WEFT_LOAD_TRAINING_STATE ||
           (l->options.state == WEFT_LOAD_IF_USED && l->training_state && slot->in_a_plan);
}

static weft_status add_pending(loader *l, wf_slot *slot, const wf_stored_tensor *stored,
                               const weft_tensor *layout) {
    const pending_load item = {slot, stored, *layout, NULL};
    return WF_APPEND(&l->executor->allocator, &l->pending, item);
}

static weft_status match_variable(loader *l, const weft_value *variable) {
    wf_slot *slot = wf_state_slot(l->executor, variable->name, weft_value_role(variable));
    const wf_stored_tensor *stored;
    if (!slot)
        return WEFT_ERROR_MEMORY;
    WF_TRY(find_variable(l, variable, &stored));
    if (!is_wanted(l, slot) && !(l->for_saved_graph && stored))
        return WEFT_OK;
    const bool is_count = is_batch_count(l, variable);
    if (stored && (can_load(&stored->layout, &variable->tensor) ||
                   (is_count && stored->layout.dtype && wf_count(&stored->layout.shape) == 1)))
        return add_pending(l, slot, stored, &variable->tensor);
    if (stored)
        note_problem(&l->mismatched, "%s (%s %s in the file, %s %s in the graph)", variable->name,
                     stored->dtype_name, WF_SHAPE_TEXT(&stored->layout.shape),
                     wf_safetensors_dtype_name(wf_dtype_of(variable)),
                     WF_SHAPE_TEXT(wf_shape_of(variable)));
    else if (!l->options.allow_missing && !is_count)
        note_problem(&l->missing, "%s", variable->name);
    return WEFT_OK;
}

/* Handles the state that the metadata lists, for which the graph may have no variable. Statistics
 * are loaded. Training state that is not wanted is marked as skipped, so that a plan which needs it
 * later is refused and does not silently start from zero. */
static weft_status match_listed(loader *l, const json_t *names, weft_role role) {
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        const wf_stored_tensor *stored = wf_check_name(name) ? NULL : wf_find_stored(l->file, name);
        if (!stored || !stored->layout.dtype)
            return wf_fail(WEFT_ERROR_FORMAT, "its metadata lists state that it does not hold");
        const bool is_repeated = l->accounted_for[stored - l->file->tensors];
        l->accounted_for[stored - l->file->tensors] = true;
        const size_t prefix_length = strlen(l->options.prefix);
        if (strncmp(name, l->options.prefix, prefix_length) != 0)
            continue;
        name += prefix_length;
        const weft_value *variable = weft_find(l->executor->graph, name);
        if (variable && weft_value_role(variable) != role)
            continue;
        wf_slot *slot = wf_state_slot(l->executor, name, role);
        if (!slot)
            return WEFT_ERROR_MEMORY;
        if (slot->role == WEFT_STATISTICS && is_repeated) /* Each mention would take memory. */
            return wf_fail(WEFT_ERROR_FORMAT, "its metadata lists the tensor %s twice",
                           stored->name);
        if (slot->role == WEFT_STATISTICS)
            WF_TRY(add_pending(l, slot, stored, &stored->layout));
        else if (l->options.state != WEFT_LOAD_WEIGHTS_ONLY && !(variable && is_wanted(l, slot)))
            WF_TRY(add_pending(l, slot, NULL, &stored->layout));
    }
    return WEFT_OK;
}

static weft_status read_names(const loader *l, const char *key, json_t **names) {
    const char *text = weft_tensor_file_metadata(l->file, key);
    if (text && wf_parse_json(text, strlen(text), 0, names))
        return wf_fail_within("its metadata %s", key);
    if (text && !json_is_array(*names))
        return wf_fail(WEFT_ERROR_FORMAT, "its metadata %s is not a JSON array", key);
    return WEFT_OK;
}

static weft_status match(loader *l) {
    const char *version = weft_tensor_file_metadata(l->file, WF_VERSION_KEY);
    if (version && strcmp(version, WF_CHECKPOINT_VERSION) != 0)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "checkpoint version %s needs a newer Weft than %s",
                       version, weft_version());
    WF_TRY(read_names(l, WF_TRAINING_STATE_KEY, &l->training_state));
    WF_TRY(read_names(l, WF_STATISTICS_KEY, &l->statistics));
    l->accounted_for = wf_allocate_zeroed(&l->executor->allocator, l->file->count, sizeof(bool));
    if (!l->accounted_for)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < l->variables.count; i++)
        WF_TRY(match_variable(l, l->variables.items[i]));
    if (!l->for_saved_graph)
        WF_TRY(match_listed(l, l->training_state, WEFT_TRAINING_STATE));
    if (!l->scope)
        WF_TRY(match_listed(l, l->statistics, WEFT_STATISTICS));
    for (size_t i = 0; l->options.refuse_extra && i < l->file->count; i++)
        if (!l->accounted_for[i] && !wf_is_reserved(l->file->tensors[i].name))
            note_problem(&l->extra, "%s", l->file->tensors[i].name);
    return report_problems(l);
}

static weft_status read_into_new_memory(const loader *l, pending_load *item) {
    wf_device *device = l->executor->device;
    const size_t bytes = (size_t)wf_tensor_bytes(&item->tensor);
    item->tensor.data = device->functions->allocate(device, bytes);
    if (!item->tensor.data)
        return weft_last_status();
    if (wf_is_host(device))
        return wf_read_stored(l->file, item->stored, &item->tensor);
    weft_tensor on_host = item->tensor;
    on_host.data = wf_allocate(&l->executor->allocator, bytes);
    weft_status status =
        on_host.data ? wf_read_stored(l->file, item->stored, &on_host) : WEFT_ERROR_MEMORY;
    if (status == WEFT_OK)
        status = wf_copy_in(device, NULL, item->tensor.data, &on_host);
    wf_release(&l->executor->allocator, on_host.data);
    return status;
}

/* A variable that has memory already may serve a plan that must not allocate, so it gets a copy. So
 * do bools, which a file may store as any byte. */
static bool can_borrow(const loader *l, const pending_load *item) {
    const weft_dtype dtype = item->tensor.dtype;
    const uintptr_t address = (uintptr_t)l->file->source.memory + item->stored->begin;
    return l->maps && wf_is_host(l->executor->device) && !item->slot->tensor.data &&
           (item->slot->role == WEFT_PARAMETER || item->slot->role == WEFT_BUFFER) &&
           dtype == item->stored->layout.dtype && dtype != WEFT_BOOL &&
           address % weft_dtype_size(dtype) == 0 &&
           wf_tensor_bytes(&item->tensor) >= WF_LEAST_SHARED_BYTES;
}

static weft_status borrow(loader *l, pending_load *item) {
    const wf_source *source = &l->file->source;
    if (!source->memory && !l->mapping.bytes)
        WF_TRY(wf_source_map(source, &l->mapping));
    item->borrowed = (source->memory ? source->memory : l->mapping.bytes) + item->stored->begin;
    return WEFT_OK;
}

static void swap_in(const loader *l, pending_load *item) {
    wf_device *device = l->executor->device;
    wf_slot *slot = item->slot;
    slot->skipped = !item->stored;
    if (slot->skipped)
        return;
    const size_t bytes = (size_t)wf_tensor_bytes(&item->tensor);
    if (item->borrowed)
        wf_borrow_memory(device, slot, item->borrowed, bytes);
    else
        wf_replace_memory(device, slot, item->tensor.data, bytes);
    slot->is_mapped = item->borrowed && !l->file->source.memory;
    wf_note_written(device, slot, &item->tensor);
    item->tensor.data = NULL;
}

static weft_status load(loader *l) {
    weft_executor *executor = l->executor;
    WF_TRY(match(l));
    for (size_t i = 0; i < l->pending.count; i++) {
        pending_load *item = &l->pending.items[i];
        if (!item->stored)
            continue;
        WF_TRY(wf_own_packed_weights(executor, item->slot));
        WF_TRY(can_borrow(l, item) ? borrow(l, item) : read_into_new_memory(l, item));
    }
    if (l->mapping.bytes)
        WF_TRY(WF_APPEND(&executor->allocator, &executor->mappings, l->mapping));
    l->mapping = (wf_mapping){0};
    wf_lock(&executor->mutex);
    for (size_t i = 0; !l->for_saved_graph && i < executor->state.all.count; i++)
        executor->state.all.items[i]->skipped = false;
    for (size_t i = 0; i < l->pending.count; i++)
        swap_in(l, &l->pending.items[i]);
    wf_unlock(&executor->mutex);
    return WEFT_OK;
}

static weft_status read_load_options(weft_load_options *options, const weft_load_options *given) {
    WF_TRY(WF_READ_OPTIONS(options, given));
    if ((unsigned)options->state > WEFT_LOAD_WEIGHTS_ONLY || options->reserved)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the load options' state or reserved field is invalid");
    if (!options->prefix)
        options->prefix = "";
    return *options->prefix ? wf_check_name(options->prefix) : WEFT_OK;
}

static weft_status load_and_clean_up(loader *l) {
    weft_executor *executor = l->executor;
    WF_TRY(wf_acquire_state(executor, true));
    const weft_status status = load(l);
    for (size_t i = 0; i < l->pending.count; i++)
        executor->device->functions->release(executor->device, l->pending.items[i].tensor.data);
    wf_release_state(executor, true);
    wf_unmap_file(l->mapping);
    wf_release(&executor->allocator, l->pending.items);
    wf_release(&executor->allocator, l->accounted_for);
    json_decref(l->training_state);
    json_decref(l->statistics);
    return status ? wf_fail_within("%s", l->file->source.name) : WEFT_OK;
}

weft_status wf_load_variables(weft_executor *executor, const weft_tensor_file *file,
                              weft_values variables, bool maps) {
    loader l = {executor,
                file,
                {.state = WEFT_LOAD_WEIGHTS_ONLY, .prefix = ""},
                variables,
                .for_saved_graph = true,
                .maps = maps,
                .scope = wf_graph_scope(executor->graph)};
    return load_and_clean_up(&l);
}

weft_status wf_load_exactly(weft_executor *executor, const weft_tensor_file *file,
                            weft_values variables, const char *prefix) {
    loader l = {executor,
                file,
                {.state = WEFT_LOAD_WEIGHTS_ONLY, .refuse_extra = 1, .prefix = prefix},
                variables,
                .for_saved_graph = true,
                .scope = wf_graph_scope(executor->graph)};
    return load_and_clean_up(&l);
}

static weft_status load_and_free(weft_executor *executor, weft_tensor_file *file,
                                 const weft_load_options *options) {
    loader l = {executor, file, WEFT_LOAD_DEFAULTS,
                .variables = weft_graph_variables(executor->graph)};
    weft_status status = file ? read_load_options(&l.options, options) : weft_last_status();
    if (file && status == WEFT_OK)
        status = load_and_clean_up(&l);
    weft_tensor_file_free(file);
    return status;
}

weft_status weft_load(weft_executor *executor, const char *path, const weft_load_options *options) {
    if (!executor)
        return wf_fail_null("executor");
    return load_and_free(
        executor, weft_tensor_file_open(path, WF_FILE_OPTIONS(&executor->allocator)), options);
}

weft_status weft_load_from_memory(weft_executor *executor, const void *bytes, size_t size,
                                  const weft_load_options *options) {
    if (!executor)
        return wf_fail_null("executor");
    return load_and_free(
        executor,
        weft_tensor_file_open_from_memory(bytes, size, WF_FILE_OPTIONS(&executor->allocator)),
        options);
}
