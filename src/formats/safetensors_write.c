/* Writing safetensors files. The tensors are visited twice in the same order: once to give each its
 * offsets in the header, and once to write its elements. */
#include <string.h>

#include "base/options.h"
#include "base/text.h"
#include "exec/executor.h"
#include "formats/safetensors.h"

bool wf_is_reserved(const char *name) {
    return strncmp(name, WF_RESERVED_PREFIX, strlen(WF_RESERVED_PREFIX)) == 0;
}

weft_status wf_check_note(const weft_metadata *note) {
    WF_TRY(wf_check_name(note->key));
    if (wf_is_reserved(note->key))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the metadata key %s is reserved", note->key);
    if (!note->text || *wf_skip_utf8(note->text))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the metadata %s is not UTF-8 text", note->key);
    return WEFT_OK;
}

static weft_status add_note(json_t *metadata, const weft_metadata *note) {
    WF_TRY(wf_check_note(note));
    return wf_put_note(metadata, note->key, note->text);
}

/* The key "format" says that weights have PyTorch's layouts. Some readers require it. */
weft_status wf_start_metadata(const weft_save_options *options, json_t **metadata) {
    *metadata = json_object();
    WF_TRY(wf_put_note(*metadata, "format", "pt"));
    if (options->metadata_count && !options->metadata)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the metadata is NULL");
    for (size_t i = 0; i < options->metadata_count; i++)
        WF_TRY(add_note(*metadata, &options->metadata[i]));
    return WEFT_OK;
}

/* Wider types come first, which leaves every tensor aligned with no padding. */
static weft_status for_each_tensor(const wf_tensors_to_write *contents, void *argument,
                                   weft_status (*visit)(void *, const weft_named_tensor *)) {
    for (int64_t width = 8; width > 0; width /= 2)
        for (size_t i = 0; i < contents->count; i++)
            if (wf_dtype_bytes(contents->tensors[i].tensor.dtype) == width)
                WF_TRY(visit(argument, &contents->tensors[i]));
    return WEFT_OK;
}

typedef struct writer {
    const wf_tensors_to_write *contents;
    wf_sink *sink;
    json_t *header;
    json_int_t offset;
} writer;

static weft_status describe_tensor(void *argument, const weft_named_tensor *named) {
    writer *w = argument;
    const weft_tensor *tensor = &named->tensor;
    if (json_object_get(w->header, named->name))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the name %s is reserved or used twice", named->name);
    const json_int_t begin = w->offset;
    w->offset += wf_tensor_bytes(tensor);
    if (w->offset > WF_MAX_BYTES) /* broadcast views can be that large */
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "the tensors add up to over 2^48 bytes");
    json_t *entry = json_pack("{ss s[] s[II]}", "dtype", wf_safetensors_dtype_name(tensor->dtype),
                              "shape", "data_offsets", begin, w->offset);
    bool failed = json_object_set_new(w->header, named->name, entry);
    for (int64_t axis = 0; !failed && axis < tensor->shape.rank; axis++)
        failed = json_array_append_new(json_object_get(entry, "shape"),
                                       json_integer(tensor->shape.dims[axis]));
    return failed ? WF_JSON_MEMORY_FAILURE : WEFT_OK;
}

static int write_text(const char *text, size_t length, void *sink) {
    return wf_sink_write(sink, text, length) ? -1 : 0;
}

static weft_status write_header(writer *w) {
    if (!w->header || json_object_set(w->header, WF_METADATA_KEY, w->contents->metadata))
        return WF_JSON_MEMORY_FAILURE;
    WF_TRY(wf_check_tensor_count(w->contents->count));
    WF_TRY(for_each_tensor(w->contents, w, describe_tensor));
    const size_t length = json_dumpb(w->header, NULL, 0, JSON_COMPACT);
    const uint64_t padded = (uint64_t)wf_round_up((int64_t)length, 8);
    if (padded > WF_MAX_HEADER_BYTES)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "the header would have %zu bytes; the limit is %d",
                       length, WF_MAX_HEADER_BYTES);
    WF_TRY(wf_sink_write(w->sink, &padded, sizeof padded));
    if (!length || json_dump_callback(w->header, write_text, w->sink, JSON_COMPACT))
        return w->sink->status ? w->sink->status : WF_JSON_MEMORY_FAILURE;
    return wf_sink_write(w->sink, "       ", padded - length);
}

static weft_status stage(weft_executor *executor, const weft_named_tensor *named,
                         const weft_tensor *to) {
    if (!named->tensor.data)
        return weft_read_variable(executor, weft_find(executor->graph, named->name), *to);
    return named->tensor.device.kind == WEFT_DEVICE_CPU
               ? weft_tensor_copy(*to, named->tensor)
               : wf_copy_out(executor->device, to, named->tensor.data);
}

static weft_status write_elements(void *argument, const weft_named_tensor *named) {
    const writer *w = argument;
    const weft_tensor *tensor = &named->tensor;
    const size_t bytes = (size_t)wf_tensor_bytes(tensor);
    const bool on_host = tensor->device.kind == WEFT_DEVICE_CPU;
    if (bytes == 0)
        return WEFT_OK;
    if (on_host && tensor->data && wf_is_dense(tensor))
        return wf_sink_write(w->sink, tensor->data, bytes);
    void *memory = wf_allocate(w->contents->allocator, bytes);
    if (!memory)
        return WEFT_ERROR_MEMORY;
    const weft_tensor staged = weft_tensor_view(memory, tensor->dtype, tensor->shape, 0);
    weft_status status = stage(w->contents->executor, named, &staged);
    if (status == WEFT_OK)
        status = wf_sink_write(w->sink, memory, bytes);
    wf_release(w->contents->allocator, memory);
    return status;
}

weft_status wf_write_safetensors(wf_sink *sink, const wf_tensors_to_write *contents) {
    WF_TRY(sink->status);
    writer w = {contents, sink, json_object(), 0};
    const weft_status status = write_header(&w);
    json_decref(w.header);
    return status ? status : for_each_tensor(contents, &w, write_elements);
}

static weft_status check_tensors(const weft_named_tensor *tensors, size_t count) {
    if (count && !tensors)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the tensors are NULL");
    for (size_t i = 0; i < count; i++) {
        WF_TRY(wf_check_name(tensors[i].name));
        if (wf_check_host_tensor(&tensors[i].tensor))
            return wf_fail_within("%s", tensors[i].name);
    }
    return WEFT_OK;
}

weft_status weft_write_tensors(const char *path, const weft_named_tensor *tensors, size_t count,
                               const weft_save_options *given) {
    weft_save_options options = WEFT_SAVE_DEFAULTS;
    weft_allocator allocator;
    WF_TRY(WF_READ_OPTIONS(&options, given));
    WF_TRY(wf_choose_allocator(&allocator, NULL, NULL));
    WF_TRY(check_tensors(tensors, count));
    wf_tensors_to_write contents = {&allocator, NULL, tensors, count, NULL};
    weft_status status = wf_start_metadata(&options, &contents.metadata);
    if (status == WEFT_OK) {
        wf_sink sink;
        wf_sink_open(&sink, path);
        if (wf_sink_finish(&sink, wf_write_safetensors(&sink, &contents)))
            status = wf_fail_within("%s", sink.name);
    }
    json_decref(contents.metadata);
    return status;
}
