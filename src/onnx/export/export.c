/* The public functions: the model's inputs and outputs, its weights, and its files. The nodes are
 * encoded in memory. The weights go straight from the executor to a file. */
#include <inttypes.h>
#include <string.h>

#include <weft/onnx_export.h>

#include "base/options.h"
#include "base/text.h"
#include "exec/executor.h"
#include "formats/model.h"
#include "formats/safetensors.h"
#include "graph/leaf.h"
#include "graph/loops/body.h"
#include "onnx/export/encode.h"

enum { IR_VERSION = 11 }; /* of the format, which came with opset 23 */
enum { LEAST_EXTERNAL_BYTES = 1024, EXTERNAL_ALIGNMENT = 4096, STAGED_BYTES = 1 << 22 };

typedef struct job {
    wf_exporter e;
    weft_executor *executor;
    weft_model model;
    const weft_export_onnx_options *options;
    wf_translation translation;
    wf_bytes graph; /* all its fields but the weights */
    wf_sink *sink, *data_sink;
    const char *data_name; /* NULL if all weights are in the model */
} job;

/* ---- Ports ---- */

static void name_port(job *j, wf_draft_value *value, const char *name) {
    if (j->e.status || !wf_export_check(&j->e, wf_check_name(name)))
        return;
    wf_claim_name(&j->e, value, name);
    value->is_port = true;
}

static void declare_input(job *j, const weft_value *input, const char *name) {
    wf_draft_value *value = j->translation.values[input->id];
    name_port(j, value, name);
    wf_encode_declaration(&j->e, &j->graph, WF_GRAPH_INPUT, value,
                          input->node->leaf->dimension_names);
}

static void declare_inputs(job *j) {
    const weft_values listed = j->model.inputs, all = weft_graph_inputs(j->e.graph);
    for (size_t i = 0; !j->e.status && i < listed.count; i++)
        declare_input(j, listed.items[i],
                      j->model.input_names ? j->model.input_names[i] : listed.items[i]->name);
    for (size_t i = 0; !j->e.status && i < all.count; i++) {
        const wf_draft_value *value = j->translation.values[all.items[i]->id];
        if (value && !value->is_port && listed.count)
            j->e.status =
                wf_fail(WEFT_ERROR_ARGUMENT, "the outputs need %s, which the inputs leave out",
                        all.items[i]->name);
        else if (value && !value->is_port)
            declare_input(j, all.items[i], all.items[i]->name);
    }
}

/* Passes on a name that was just allocated. */
static const char *made_name(wf_exporter *e, const char *name) {
    return wf_export_check(e, name ? WEFT_OK : WEFT_ERROR_MEMORY) ? name : "";
}

static void declare_states(job *j) {
    wf_exporter *e = &j->e;
    for (size_t i = 0; i < e->states.count; i++) {
        wf_draft_value *state = e->states.items[i];
        name_port(j, state,
                  state->wanted_name ? state->wanted_name
                                     : made_name(e, wf_region_format(&e->region, "state_%zu", i)));
        wf_encode_declaration(e, &j->graph, WF_GRAPH_INPUT, state, NULL);
    }
}

static wf_draft_value *make_next_state(job *j, const wf_draft_value *state) {
    wf_exporter *e = &j->e;
    wf_draft_value *next = wf_draft_copy(e, state->next, NULL);
    name_port(j, next, made_name(e, wf_region_format(&e->region, "%s_next", state->name)));
    if (next) {
        next->has_shape = true;
        next->shape = state->shape;
    }
    return next;
}

/* An ONNX value has one name, so an output is a copy if its value needs another one too. */
static wf_draft_value *make_output(job *j, size_t index) {
    wf_exporter *e = &j->e;
    const weft_value *output = j->model.outputs.items[index];
    const char *name = j->model.output_names ? j->model.output_names[index] : output->name;
    if (!name && !j->model.output_names)
        name = made_name(e, wf_region_format(&e->region, "output_%zu", index));
    if (e->status || !wf_export_check(e, wf_check_name(name)) || !name)
        return NULL;
    wf_draft_value *value = j->translation.values[output->id];
    if (value->is_port && strcmp(value->name, name) == 0)
        return value;
    const bool has_other_name = value->wanted_name && strcmp(value->wanted_name, name) != 0;
    if (value->is_port || has_other_name)
        value = wf_draft_copy(e, value, NULL);
    name_port(j, value, name);
    return value;
}

static weft_status check_outputs(weft_values outputs) {
    for (size_t i = 0; i < outputs.count; i++) {
        WF_TRY(wf_check_outside_loops(outputs.items[i], "an output of a model"));
        if (outputs.items[i]->is_update) {
            wf_set_error(WEFT_ERROR_UNSUPPORTED, "ONNX export has no form for an update");
            return wf_fail_at(outputs.items[i]->node);
        }
    }
    return WEFT_OK;
}

static weft_status encode_graph(job *j) {
    wf_exporter *e = &j->e;
    WF_TRY(weft_graph_status(e->graph));
    WF_TRY(wf_check_model(e->graph, &j->model));
    WF_TRY(check_outputs(j->model.outputs));
    j->translation.values = wf_new_draft_values(e, (size_t)e->graph->value_count).items;
    wf_translate(e, e->graph, j->model.inputs, &j->translation);
    wf_translate(e, e->graph, j->model.outputs, &j->translation);
    declare_inputs(j);
    declare_states(j);
    const size_t given = j->model.outputs.count;
    const wf_draft_values outputs = wf_new_draft_values(e, given + e->states.count);
    for (size_t i = 0; !e->status && i < outputs.count; i++)
        outputs.items[i] =
            i < given ? make_output(j, i) : make_next_state(j, e->states.items[i - given]);
    wf_place_nodes(e, outputs, &j->graph);
    for (size_t i = 0; i < outputs.count; i++)
        wf_encode_declaration(e, &j->graph, WF_GRAPH_OUTPUT, outputs.items[i], NULL);
    wf_encode_text(e, &j->graph, WF_GRAPH_NAME, "main");
    return e->status;
}

/* ---- Weights ---- */

static int64_t bytes_of(const wf_draft_value *weight) {
    return wf_tensor_bytes(&weight->node->weight->tensor);
}

static bool is_external(const job *j, const wf_draft_value *weight) {
    return j->data_name && bytes_of(weight) >= LEAST_EXTERNAL_BYTES;
}

static void encode_property(wf_exporter *e, int field, const char *key, const char *text) {
    const size_t start = e->scratch.count;
    wf_export_check(e, text ? WEFT_OK : WEFT_ERROR_MEMORY);
    wf_encode_text(e, &e->scratch, WF_PROPERTY_KEY, key);
    wf_encode_text(e, &e->scratch, WF_PROPERTY_VALUE, text);
    wf_enclose(e, &e->scratch, start, field, 0);
}

/* Leaves in e->scratch all of a weight's field but its elements, and returns the field's size.
 * `data_bytes` is the size of the external data so far. */
static int64_t encode_weight(job *j, const wf_draft_value *weight, int64_t *data_bytes) {
    wf_exporter *e = &j->e;
    const int64_t bytes = bytes_of(weight), inline_bytes = is_external(j, weight) ? 0 : bytes;
    e->scratch.count = 0;
    wf_encode_layout(e, &e->scratch, &weight->node->weight->tensor);
    wf_encode_text(e, &e->scratch, WF_TENSOR_NAME, weight->name);
    if (is_external(j, weight)) {
        const int64_t offset = wf_round_up(*data_bytes, EXTERNAL_ALIGNMENT);
        encode_property(e, WF_TENSOR_EXTERNAL, "location", j->data_name);
        encode_property(e, WF_TENSOR_EXTERNAL, "offset",
                        wf_region_format(&e->region, "%" PRId64, offset));
        encode_property(e, WF_TENSOR_EXTERNAL, "length",
                        wf_region_format(&e->region, "%" PRId64, bytes));
        wf_encode_integer(e, &e->scratch, WF_TENSOR_LOCATION, 1);
        *data_bytes = offset + bytes;
    } else {
        wf_enclose(e, &e->scratch, e->scratch.count, WF_TENSOR_RAW, (uint64_t)bytes);
    }
    wf_enclose(e, &e->scratch, 0, WF_GRAPH_WEIGHT, (uint64_t)inline_bytes);
    return (int64_t)e->scratch.count + inline_bytes;
}

static weft_status write_from_device(job *j, wf_sink *sink, const char *from, int64_t bytes) {
    void *memory = wf_allocate(j->e.allocator, (size_t)wf_min(bytes, STAGED_BYTES));
    weft_status status = memory ? WEFT_OK : WEFT_ERROR_MEMORY;
    for (int64_t done = 0; !status && done < bytes; done += STAGED_BYTES) {
        const int64_t count = wf_min(bytes - done, STAGED_BYTES);
        const weft_tensor staged = weft_tensor_view(memory, WEFT_U8, WEFT_SHAPE(count), 0);
        status = wf_copy_out(j->executor->device, &staged, from + done);
        if (!status)
            status = wf_sink_write(sink, memory, (size_t)count);
    }
    wf_release(j->e.allocator, memory);
    return status;
}

static weft_status write_unpacked(job *j, wf_sink *sink, const weft_value *weight) {
    const size_t bytes = (size_t)wf_tensor_bytes(&weight->tensor);
    void *memory = wf_allocate(j->e.allocator, bytes);
    if (!memory)
        return WEFT_ERROR_MEMORY;
    weft_status status =
        weft_read_variable(j->executor, weight,
                           weft_tensor_view(memory, wf_dtype_of(weight), *wf_shape_of(weight), 0));
    if (!status)
        status = wf_sink_write(sink, memory, bytes);
    wf_release(j->e.allocator, memory);
    return status;
}

static weft_status write_elements(job *j, wf_sink *sink, const weft_value *weight) {
    const weft_tensor *elements = weight->node->leaf->initializer.tensor;
    const int64_t bytes = wf_tensor_bytes(&weight->tensor);
    if (weight->node->op == &wf_variable_op) {
        wf_slot *slot = wf_state_slot(j->executor, weight->name, weft_value_role(weight));
        if (!slot)
            return WEFT_ERROR_MEMORY;
        if (wf_is_only_packed(slot, weight))
            return write_unpacked(j, sink, weight);
        WF_TRY(wf_materialize(j->executor, slot, weight));
        elements = &slot->tensor;
    }
    if (bytes == 0)
        return WEFT_OK;
    return elements->device.kind == WEFT_DEVICE_CPU
               ? wf_sink_write(sink, elements->data, (size_t)bytes)
               : write_from_device(j, sink, elements->data, bytes);
}

static weft_status write_weights(job *j) {
    static const char zeros[8] = {0};
    int64_t data_bytes = 0;
    for (size_t i = 0; i < j->e.weights.count; i++) {
        const wf_draft_value *weight = j->e.weights.items[i];
        const int64_t end = data_bytes;
        encode_weight(j, weight, &data_bytes);
        WF_TRY(j->e.status);
        WF_TRY(wf_sink_write(j->sink, j->e.scratch.items, j->e.scratch.count));
        for (int64_t gap = data_bytes - bytes_of(weight) - end; gap > 0; gap -= sizeof zeros)
            WF_TRY(wf_sink_write(j->data_sink, zeros, (size_t)wf_min(gap, sizeof zeros)));
        WF_TRY(write_elements(j, is_external(j, weight) ? j->data_sink : j->sink,
                              weight->node->weight));
    }
    return WEFT_OK;
}

/* ---- Files ---- */

static weft_status check_note(const weft_metadata *note, wf_name_map *keys,
                              const weft_allocator *allocator) {
    WF_TRY(wf_check_note(note));
    if (wf_name_map_get(keys, note->key))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the metadata has the key %s twice", note->key);
    return wf_name_map_put(keys, allocator, note->key, (void *)note);
}

static void encode_metadata(wf_exporter *e, const weft_export_onnx_options *options) {
    wf_name_map keys = {0};
    for (size_t i = 0; !e->status && i < options->metadata_count; i++) {
        const weft_metadata *note = &options->metadata[i];
        if (wf_export_check(e, check_note(note, &keys, e->allocator)))
            encode_property(e, WF_MODEL_METADATA, note->key, note->text);
    }
    wf_name_map_release(&keys, e->allocator);
}

static weft_status write_model(job *j) {
    wf_exporter *e = &j->e;
    int64_t graph_bytes = (int64_t)j->graph.count, data_bytes = 0;
    for (size_t i = 0; i < e->weights.count && graph_bytes <= INT32_MAX; i++)
        graph_bytes += encode_weight(j, e->weights.items[i], &data_bytes);
    wf_bytes *head = &e->scratch;
    head->count = 0;
    wf_encode_integer(e, head, WF_MODEL_IR_VERSION, IR_VERSION);
    wf_encode_text(e, head, WF_MODEL_PRODUCER, "weft");
    const size_t opset = head->count;
    wf_encode_text(e, head, WF_OPSET_DOMAIN, "");
    wf_encode_integer(e, head, WF_OPSET_VERSION, e->opset);
    wf_enclose(e, head, opset, WF_MODEL_OPSET, 0);
    encode_metadata(e, j->options);
    wf_enclose(e, head, head->count, WF_MODEL_GRAPH, (uint64_t)graph_bytes);
    WF_TRY(e->status);
    if (graph_bytes + (int64_t)head->count > INT32_MAX)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "an ONNX file holds under 2 GiB, so these weights need external data");
    wf_sink_write(j->sink, head->items, head->count);
    WF_TRY(wf_sink_write(j->sink, j->graph.items, j->graph.count));
    WF_TRY(wf_acquire_state(j->executor, false));
    const weft_status status = write_weights(j);
    wf_release_state(j->executor, false);
    return status;
}

static bool needs_data_file(const wf_exporter *e, int64_t most_inline_bytes) {
    int64_t largest = 0;
    for (size_t i = 0; i < e->weights.count; i++) {
        largest = wf_max(largest, bytes_of(e->weights.items[i]));
        most_inline_bytes -= most_inline_bytes < 0 ? 0 : bytes_of(e->weights.items[i]);
    }
    return most_inline_bytes < 0 && largest >= LEAST_EXTERNAL_BYTES;
}

/* Both files are whole before either takes the place of an older one. */
static weft_status write_files(job *j, const char *path) {
    wf_exporter *e = &j->e;
    j->sink = wf_export_allocate(e, 2, sizeof(wf_sink));
    const char *data_path = j->sink ? wf_region_format(&e->region, "%s.data", path) : NULL;
    if (!data_path)
        return WEFT_ERROR_MEMORY;
    weft_status status = wf_sink_open(j->sink, path);
    if (status || !needs_data_file(e, j->options->most_inline_bytes))
        return wf_sink_finish(j->sink, status ? status : write_model(j));
    j->data_name = data_path + wf_folder_length(data_path);
    j->data_sink = j->sink + 1;
    status = wf_sink_open(j->data_sink, data_path);
    if (!status)
        status = write_model(j);
    if (!status)
        status = wf_sink_flush(j->sink);
    return wf_sink_finish(j->sink, wf_sink_finish(j->data_sink, status));
}

/* Writes to `memory`, a sink that is open, or else to the path. */
static weft_status export_model(weft_executor *executor, const weft_model *model, wf_sink *memory,
                                const char *path, const weft_export_onnx_options *options) {
    if (!executor)
        return wf_fail_null("executor");
    if (!model)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the model is NULL");
    const weft_allocator *allocator = &executor->allocator;
    job j = {
        {executor->graph, allocator, .opset = WF_USUAL_OPSET, .region = {.allocator = allocator}},
        executor,
        WEFT_MODEL_DEFAULTS,
        options,
        .sink = memory};
    weft_status status = WF_READ_OPTIONS(&j.model, model);
    if (!status)
        status = encode_graph(&j);
    if (!status)
        status = memory ? wf_sink_finish(memory, write_model(&j)) : write_files(&j, path);
    wf_name_map_release(&j.e.constants, allocator);
    wf_name_map_release(&j.e.names, allocator);
    wf_release(allocator, j.e.scratch.items);
    wf_release(allocator, (void *)j.e.weights.items);
    wf_release(allocator, (void *)j.e.states.items);
    wf_release(allocator, j.graph.items);
    wf_region_release(&j.e.region);
    return status;
}

weft_status weft_export_onnx(weft_executor *executor, const weft_model *model, const char *path,
                             const weft_export_onnx_options *given) {
    weft_export_onnx_options options = WEFT_EXPORT_ONNX_DEFAULTS;
    WF_TRY(WF_READ_OPTIONS(&options, given));
    if (!path)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the path is NULL");
    if (options.most_inline_bytes < 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "most_inline_bytes is negative");
    if (options.metadata_count && !options.metadata)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the metadata is NULL");
    return export_model(executor, model, NULL, path, &options) ? wf_fail_within("%s", path)
                                                               : WEFT_OK;
}

weft_status weft_export_onnx_to_memory(weft_executor *executor, const weft_model *model,
                                       void *bytes, size_t capacity, size_t *size) {
    if (!size)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the size to set is NULL");
    wf_sink sink;
    wf_sink_to_memory(&sink, bytes, bytes ? capacity : 0);
    const weft_export_onnx_options defaults = WEFT_EXPORT_ONNX_DEFAULTS;
    WF_TRY(export_model(executor, model, &sink, NULL, &defaults));
    *size = sink.size;
    if (bytes && sink.size > capacity)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the model has %zu bytes, but the buffer only %zu",
                       *size, capacity);
    return WEFT_OK;
}
