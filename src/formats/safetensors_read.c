/* Reading safetensors files. Opening one parses the header and checks that the tensors cover the
 * rest of the file exactly, so a later read needs no check of its offsets. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/loop.h"
#include "base/options.h"
#include "formats/safetensors.h"
#include "io/file_kind.h"

const char *wf_safetensors_dtype_name(weft_dtype dtype) {
    static const char *const names[] = {"",    "F32", "F64", "F16",  "BF16",
                                        "I32", "I64", "U8",  "BOOL", "I8"};
    return names[dtype];
}

weft_dtype wf_safetensors_dtype(const char *name) {
    for (int dtype = WEFT_F32; dtype <= WF_LAST_DTYPE; dtype++)
        if (strcmp(name, wf_safetensors_dtype_name((weft_dtype)dtype)) == 0)
            return (weft_dtype)dtype;
    return WEFT_NO_DTYPE;
}

weft_status wf_check_tensor_count(size_t count) {
    if (count <= WF_MAX_TENSORS)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_UNSUPPORTED, "there are more tensors than the limit of %d for a file",
                   WF_MAX_TENSORS);
}

static bool is_list_of_sizes(const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_integer(json_array_get(list, i)) ||
            json_integer_value(json_array_get(list, i)) < 0)
            return false;
    return json_is_array(list);
}

static weft_status parse_tensor(const json_t *entry, uint64_t data_start,
                                wf_stored_tensor *stored) {
    const json_t *dims = json_object_get(entry, "shape");
    const json_t *offsets = json_object_get(entry, "data_offsets");
    stored->dtype_name = json_string_value(json_object_get(entry, "dtype"));
    if (!stored->dtype_name || !is_list_of_sizes(dims) || !is_list_of_sizes(offsets) ||
        json_array_size(offsets) != 2)
        return wf_fail(WEFT_ERROR_FORMAT, "it needs a dtype, a shape and two data offsets");
    stored->begin = data_start + (uint64_t)json_integer_value(json_array_get(offsets, 0));
    stored->end = data_start + (uint64_t)json_integer_value(json_array_get(offsets, 1));
    if (stored->end < stored->begin)
        return wf_fail(WEFT_ERROR_FORMAT, "its data ends before it begins");

    const weft_dtype dtype = wf_safetensors_dtype(stored->dtype_name);
    weft_shape shape = {(int64_t)json_array_size(dims), {0}};
    stored->rank = shape.rank;
    /* A rank or a type that Weft lacks is an error only if that tensor is asked for. */
    if (shape.rank > WEFT_MAX_RANK)
        return WEFT_OK;
    for (int64_t axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = json_integer_value(json_array_get(dims, (size_t)axis));
    stored->layout.shape = shape;
    if (!dtype)
        return WEFT_OK;
    stored->layout = weft_tensor_view(NULL, dtype, shape, 0);
    if (weft_shape_count(shape) < 0 ||
        (uint64_t)wf_tensor_bytes(&stored->layout) != stored->end - stored->begin)
        return wf_fail(WEFT_ERROR_FORMAT, "%s %s does not take the %" PRIu64 " bytes that it has",
                       stored->dtype_name, WF_SHAPE_TEXT(&shape), stored->end - stored->begin);
    return WEFT_OK;
}

static int in_order_of_data(const void *first, const void *second) {
    const wf_stored_tensor *a = first, *b = second;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return a->end != b->end ? (a->end < b->end ? -1 : 1) : strcmp(a->name, b->name);
}

/* The format allows no gap and no overlap, so a truncated file is noticed before any is read. */
static weft_status check_coverage(const weft_tensor_file *file, uint64_t end) {
    for (size_t i = 0; i < file->count; i++) {
        if (file->tensors[i].begin != end)
            return wf_fail(WEFT_ERROR_FORMAT, "the data of %s leaves a gap or overlaps another's",
                           file->tensors[i].name);
        end = file->tensors[i].end;
    }
    if (end != file->source.size)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "the file is %s: it has %" PRIu64
                       " bytes, but its header describes %" PRIu64,
                       end > file->source.size ? "truncated" : "too long", file->source.size, end);
    return WEFT_OK;
}

static weft_status index_tensors(weft_tensor_file *file, uint64_t data_start) {
    file->tensors =
        wf_allocate_zeroed(&file->allocator, json_object_size(file->header), sizeof *file->tensors);
    if (!file->tensors)
        return WEFT_ERROR_MEMORY;
    const char *name;
    json_t *entry;
    json_object_foreach(file->header, name, entry) {
        if (strcmp(name, WF_METADATA_KEY) == 0)
            continue;
        wf_stored_tensor *stored = &file->tensors[file->count++];
        stored->name = name;
        if (parse_tensor(entry, data_start, stored))
            return wf_fail_within("tensor %s", name);
    }
    WF_TRY(wf_check_tensor_count(file->count));
    qsort(file->tensors, file->count, sizeof *file->tensors, in_order_of_data);
    for (wf_stored_tensor *stored = file->tensors; stored < file->tensors + file->count; stored++)
        WF_TRY(wf_name_map_put(&file->by_name, &file->allocator, stored->name, stored));
    return check_coverage(file, data_start);
}

static weft_status parse_header(weft_tensor_file *file, char *text, size_t length) {
    WF_TRY(wf_source_read(&file->source, sizeof(uint64_t), text, length));
    const size_t entries = wf_count_json_values(text, length, 1);
    WF_TRY(wf_check_tensor_count(entries ? entries - 1 : 0)); /* one may be the metadata */
    if (wf_parse_json(text, length, JSON_REJECT_DUPLICATES, &file->header))
        return wf_fail_within("the header");
    if (!json_is_object(file->header))
        return wf_fail(WEFT_ERROR_FORMAT, "the header is not a JSON object");
    return index_tensors(file, sizeof(uint64_t) + length);
}

static weft_status read_header(weft_tensor_file *file) {
    uint64_t length; /* little-endian, as every supported processor is */
    WF_TRY(wf_source_read(&file->source, 0, &length, sizeof length));
    const bool fits = length <= file->source.size - sizeof length;
    if (!fits && length > WF_MAX_HEADER_BYTES)
        return wf_fail_as_other_kind(&file->source, "this is no safetensors file");
    if (!fits)
        return wf_fail(WEFT_ERROR_FORMAT, "the file is truncated within its header");
    if (wf_check_json_size(length))
        return wf_fail_within("the header");
    char *text = wf_allocate(&file->allocator, length);
    const weft_status status = text ? parse_header(file, text, length) : WEFT_ERROR_MEMORY;
    wf_release(&file->allocator, text);
    return status;
}

/* `opened` is the status of opening the source. The result owns the source; a failure closes it. */
static weft_tensor_file *open_source(wf_source *source, weft_status opened,
                                     const weft_tensor_file_options *given) {
    weft_tensor_file_options options = WEFT_TENSOR_FILE_DEFAULTS;
    weft_allocator allocator;
    const size_t name_bytes = strlen(source->name) + 1;
    weft_tensor_file *file = opened || WF_READ_OPTIONS(&options, given) ||
                                     wf_choose_allocator(&allocator, options.allocator, NULL)
                                 ? NULL
                                 : wf_allocate_zeroed(&allocator, 1, sizeof *file + name_bytes);
    if (file) {
        file->allocator = allocator;
        file->source = *source;
        file->source.name = memcpy(file + 1, source->name, name_bytes);
        if (read_header(file) == WEFT_OK)
            return file;
        weft_tensor_file_free(file);
    } else {
        wf_source_close(source);
    }
    wf_fail_within("%s", source->name);
    return NULL;
}

weft_tensor_file *weft_tensor_file_open(const char *path, const weft_tensor_file_options *options) {
    wf_source source;
    return open_source(&source, wf_source_open(&source, path), options);
}

weft_tensor_file *weft_tensor_file_open_from_memory(const void *bytes, size_t size,
                                                    const weft_tensor_file_options *options) {
    wf_source source;
    return open_source(&source, wf_source_from_memory(&source, bytes, size), options);
}

void weft_tensor_file_free(weft_tensor_file *file) {
    if (!file)
        return;
    const weft_allocator allocator = file->allocator;
    wf_source_close(&file->source);
    json_decref(file->header);
    wf_name_map_release(&file->by_name, &allocator);
    wf_release(&allocator, file->tensors);
    wf_release(&allocator, file);
}

const char *weft_tensor_file_name(const weft_tensor_file *file, size_t index) {
    return file && index < file->count ? file->tensors[index].name : NULL;
}

const char *weft_tensor_file_metadata(const weft_tensor_file *file, const char *key) {
    if (!file || !key)
        return NULL;
    return json_string_value(json_object_get(json_object_get(file->header, WF_METADATA_KEY), key));
}

const wf_stored_tensor *wf_find_stored(const weft_tensor_file *file, const char *name) {
    const wf_stored_tensor *stored = wf_name_map_get(&file->by_name, name);
    const char *tied_to = stored ? NULL : weft_tensor_file_metadata(file, name);
    return tied_to ? wf_name_map_get(&file->by_name, tied_to) : stored;
}

/* Reads into another type or layout. It goes a piece at a time, so that a large tensor needs no
 * second copy. */
static weft_status read_converting(const weft_tensor_file *file, const wf_stored_tensor *stored,
                                   const weft_tensor *to) {
    enum { PIECE = 2048 };
    uint64_t piece[PIECE];
    const weft_dtype dtype = stored->layout.dtype;
    const wf_loop loop = wf_loop_over(&to->shape, &to, 1);
    for (int64_t begin = 0; begin < loop.count; begin += PIECE) {
        const int64_t end = wf_min(begin + PIECE, loop.count);
        WF_TRY(wf_source_read(&file->source,
                              stored->begin + (uint64_t)(begin * wf_dtype_bytes(dtype)), piece,
                              (size_t)((end - begin) * wf_dtype_bytes(dtype))));
        weft_tensor from = weft_tensor_view(piece, dtype, WEFT_SHAPE(0), 0);
        weft_tensor part = weft_tensor_view(NULL, to->dtype, WEFT_SHAPE(0), 0);
        part.strides[0] = wf_run_stride(&loop, 0);
        for (wf_run run = wf_first_run(&loop, begin, end); run.length; wf_next_run(&loop, &run)) {
            part.data = wf_element(to->data, to->dtype, run.offsets[0]);
            part.shape.dims[0] = from.shape.dims[0] = run.length;
            wf_copy_elements(&part, &from);
            from.data = wf_element(from.data, dtype, run.length);
        }
    }
    return WEFT_OK;
}

weft_status wf_read_stored(const weft_tensor_file *file, const wf_stored_tensor *stored,
                           const weft_tensor *to) {
    if (to->dtype != stored->layout.dtype || !wf_is_dense(to) || stored->begin == stored->end)
        return read_converting(file, stored, to);
    WF_TRY(wf_source_read(&file->source, stored->begin, to->data, stored->end - stored->begin));
    for (uint64_t i = 0; to->dtype == WEFT_BOOL && i < stored->end - stored->begin; i++)
        ((uint8_t *)to->data)[i] = ((uint8_t *)to->data)[i] != 0;
    return WEFT_OK;
}

static weft_status find_usable(const weft_tensor_file *file, const char *name,
                               const wf_stored_tensor **stored) {
    if (!file)
        return wf_fail_null("file");
    if (!name)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the tensor's name is NULL");
    *stored = wf_find_stored(file, name);
    if (!*stored)
        return wf_fail(WEFT_ERROR_FORMAT, "%s: there is no tensor %s", file->source.name, name);
    if ((*stored)->rank > WEFT_MAX_RANK)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "%s: %s has rank %" PRId64 "; the limit is %d",
                       file->source.name, name, (*stored)->rank, WEFT_MAX_RANK);
    if (!(*stored)->layout.dtype)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "%s: %s has the type %s, which Weft lacks",
                       file->source.name, name, (*stored)->dtype_name);
    return WEFT_OK;
}

weft_status weft_tensor_file_describe(const weft_tensor_file *file, const char *name,
                                      weft_tensor *layout) {
    const wf_stored_tensor *stored;
    WF_TRY(find_usable(file, name, &stored));
    if (!layout)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the layout to set is NULL");
    *layout = stored->layout;
    return WEFT_OK;
}

weft_status weft_tensor_file_read(const weft_tensor_file *file, const char *name, weft_tensor to) {
    const wf_stored_tensor *stored;
    WF_TRY(find_usable(file, name, &stored));
    WF_TRY(wf_check_host_tensor(&to));
    WF_TRY(wf_check_writable(&to));
    if (!wf_shapes_equal(&to.shape, &stored->layout.shape))
        return wf_fail(WEFT_ERROR_SHAPE, "%s: %s is %s, not %s", file->source.name, name,
                       WF_SHAPE_TEXT(&stored->layout.shape), WF_SHAPE_TEXT(&to.shape));
    return wf_read_stored(file, stored, &to) ? wf_fail_within("%s", file->source.name) : WEFT_OK;
}
