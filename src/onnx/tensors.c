/* Element types, and the elements of stored tensors, from the model or from a file beside it. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "graph/variables/first_value.h"
#include "onnx/importer.h"

static const struct {
    char name[16];
    weft_dtype dtype;
} types[] = {
    {"undefined", 0},        {"float", WEFT_F32}, {"uint8", WEFT_U8},    {"int8", WEFT_I8},
    {"uint16", 0},           {"int16", 0},        {"int32", WEFT_I32},   {"int64", WEFT_I64},
    {"string", 0},           {"bool", WEFT_BOOL}, {"float16", WEFT_F16}, {"double", WEFT_F64},
    {"uint32", 0},           {"uint64", 0},       {"complex64", 0},      {"complex128", 0},
    {"bfloat16", WEFT_BF16}, {"float8e4m3fn", 0}, {"float8e4m3fnuz", 0}, {"float8e5m2", 0},
    {"float8e5m2fnuz", 0},   {"uint4", 0},        {"int4", 0},           {"float4e2m1", 0},
    {"float8e8m0", 0},       {"uint2", 0},        {"int2", 0},           {"float6e2m3", 0},
    {"float6e3m2", 0},
};

weft_dtype wf_onnx_dtype(int64_t type) {
    return (uint64_t)type < WF_LENGTH(types) ? types[type].dtype : WEFT_NO_DTYPE;
}

const char *wf_onnx_type_name(int64_t type) {
    return (uint64_t)type < WF_LENGTH(types) ? types[type].name : "unknown";
}

const char *wf_onnx_property(WfOnnx__Property *const *properties, size_t count, const char *key) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(properties[i]->key, key) == 0)
            return properties[i]->value;
    return NULL;
}

static weft_status describe(const WfOnnx__Tensor *stored, weft_tensor *tensor) {
    weft_shape shape = {(int64_t)stored->n_dims, {0}};
    if (!wf_onnx_dtype(stored->type))
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "Weft has no type %s",
                       wf_onnx_type_name(stored->type));
    if (shape.rank > WEFT_MAX_RANK)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "its rank is over %d", WEFT_MAX_RANK);
    for (int64_t axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = stored->dims[axis];
    if (wf_check_shape(&shape) || !wf_shape_is_known(&shape))
        return wf_fail(WEFT_ERROR_FORMAT, "a dimension is negative or too large");
    *tensor = weft_tensor_view(NULL, wf_onnx_dtype(stored->type), shape, 0);
    return WEFT_OK;
}

/* A tensor that is being read. */
typedef struct destination {
    weft_tensor tensor;
    bool is_for_graph;
    const weft_tensor *kept; /* the graph's, with the same data */
} destination;

/* A damaged file may state any dimensions, so memory is taken only if its bytes agree with them. */
static weft_status allocate_for(wf_onnx_importer *importer, destination *to,
                                uint64_t stored_bytes) {
    weft_tensor *tensor = &to->tensor;
    if (stored_bytes != (uint64_t)wf_tensor_bytes(tensor))
        return wf_fail(WEFT_ERROR_FORMAT, "%s %s needs %" PRId64 " bytes, but it has %" PRIu64,
                       weft_dtype_name(tensor->dtype), WF_SHAPE_TEXT(&tensor->shape),
                       wf_tensor_bytes(tensor), stored_bytes);
    importer->tensor_bytes += stored_bytes;
    if (importer->tensor_bytes >
        importer->file_bytes * WF_ONNX_TENSOR_BYTES_PER_BYTE + WF_ONNX_TENSOR_BYTES)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "the model's tensors are over the limit of %d times the size of its files",
                       WF_ONNX_TENSOR_BYTES_PER_BYTE);
    if (to->is_for_graph) {
        to->kept = wf_new_first_value(importer->graph, tensor->dtype, tensor->shape);
        tensor->data = to->kept ? to->kept->data : NULL;
    } else {
        tensor->data = wf_allocate(&importer->graph->allocator, stored_bytes);
    }
    return tensor->data ? WEFT_OK : WEFT_ERROR_MEMORY;
}

static weft_status copy_bytes(wf_onnx_importer *importer, destination *to, const void *bytes,
                              size_t size) {
    WF_TRY(allocate_for(importer, to, size));
    if (size)
        memcpy(to->tensor.data, bytes, size);
    return WEFT_OK;
}

static weft_status read_bytes(wf_onnx_importer *importer, destination *to, const wf_source *source,
                              uint64_t offset, uint64_t length) {
    if (offset > source->size || length > source->size - offset)
        return wf_source_read(source, offset, NULL, length); /* which says that it is truncated */
    WF_TRY(allocate_for(importer, to, length));
    return wf_source_read(source, offset, to->tensor.data, length);
}

static weft_status read_inline(wf_onnx_importer *importer, const WfOnnx__Tensor *stored,
                               destination *to) {
    const weft_tensor *tensor = &to->tensor;
    if (stored->has_raw_offset)
        return read_bytes(importer, to, importer->source, stored->raw_offset, stored->raw_length);
    if (stored->has_raw)
        return copy_bytes(importer, to, stored->raw.data, stored->raw.len);
    if (tensor->dtype == WEFT_F32)
        return copy_bytes(importer, to, stored->floats, stored->n_floats * sizeof(float));
    if (tensor->dtype == WEFT_F64)
        return copy_bytes(importer, to, stored->doubles, stored->n_doubles * sizeof(double));
    if (tensor->dtype == WEFT_I64)
        return copy_bytes(importer, to, stored->longs, stored->n_longs * sizeof(int64_t));
    const size_t size = weft_dtype_size(tensor->dtype);
    WF_TRY(allocate_for(importer, to, stored->n_words * size));
    for (size_t i = 0; i < stored->n_words; i++) /* the low bytes come first */
        memcpy((char *)tensor->data + i * size, &stored->words[i], size);
    return WEFT_OK;
}

/* ---- External data ---- */

static bool has_parent_step(const char *location) {
    for (const char *dots = location; (dots = strstr(dots, "..")); dots++)
        if ((dots == location || dots[-1] == '/') && (dots[2] == '/' || !dots[2]))
            return true;
    return false;
}

/* Links in `path` must have been resolved already. */
static bool is_inside(const char *path, const char *folder) {
    char root[WF_PATH_BYTES];
    if (!folder || !wf_resolve_path(folder, root))
        return false;
    size_t length = strlen(root);
    if (root[length - 1] == '/') /* as only the top folder does, "/" or "C:/" */
        length--;
    return strncmp(path, root, length) == 0 && path[length] == '/';
}

/* `path` has WF_PATH_BYTES bytes. */
static weft_status resolve_location(const wf_onnx_importer *importer, const char *location,
                                    char *path) {
    const char *folder = importer->data_folder;
    char joined[WF_PATH_BYTES];
    if (!folder)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a model in memory needs the option data_folder");
    if (wf_is_absolute(location) || has_parent_step(location))
        return wf_fail(WEFT_ERROR_FORMAT, "it lies outside the model's folder");
    if (snprintf(joined, sizeof joined, "%s/%s", folder, location) >= WF_PATH_BYTES)
        return wf_fail(WEFT_ERROR_IO, "the path is too long");
    if (!wf_resolve_path(joined, path))
        return wf_fail(WEFT_ERROR_IO, "cannot open the file: %s", strerror(errno));
    /* In Hugging Face's cache the model and its data are both links into one other folder. */
    if (!is_inside(path, folder) && !is_inside(path, importer->real_folder))
        return wf_fail(WEFT_ERROR_FORMAT, "it leads outside the model's folder");
    return WEFT_OK;
}

/* Leaves `*number` as it is if the key is absent. */
static weft_status read_extent(const WfOnnx__Tensor *stored, const char *key, uint64_t *number) {
    const char *text = wf_onnx_property(stored->external, stored->n_external, key);
    if (!text)
        return WEFT_OK;
    const size_t digits = strspn(text, "0123456789");
    if (digits == 0 || digits > 18 || text[digits])
        return wf_fail(WEFT_ERROR_FORMAT, "its %s, \"%s\", is no number of bytes", key, text);
    *number = strtoull(text, NULL, 10);
    return WEFT_OK;
}

static weft_status read_range(wf_onnx_importer *importer, const WfOnnx__Tensor *stored,
                              const wf_source *source, destination *to) {
    uint64_t offset = 0, length = (uint64_t)wf_tensor_bytes(&to->tensor);
    WF_TRY(read_extent(stored, "offset", &offset));
    WF_TRY(read_extent(stored, "length", &length));
    return read_bytes(importer, to, source, offset, length);
}

/* Adds a data file's size, once, to the total that limits the memory of all tensors. */
static weft_status count_file(wf_onnx_importer *importer, const wf_source *source) {
    if (wf_name_map_get(&importer->data_files, source->name))
        return WEFT_OK;
    char *path = wf_region_format(&importer->region, "%s", source->name);
    if (!path)
        return WEFT_ERROR_MEMORY;
    importer->file_bytes += source->size;
    return wf_name_map_put(&importer->data_files, &importer->graph->allocator, path, path);
}

static weft_status read_external(wf_onnx_importer *importer, const WfOnnx__Tensor *stored,
                                 destination *to) {
    if (stored->n_external > WF_ONNX_MAX_ENTRIES)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "its external data has over the limit of %d keys",
                       WF_ONNX_MAX_ENTRIES);
    const char *location = wf_onnx_property(stored->external, stored->n_external, "location");
    if (!location)
        return wf_fail(WEFT_ERROR_FORMAT, "its external data has no location");
    char path[WF_PATH_BYTES];
    wf_source source = {.file = WF_NO_FILE};
    const bool failed = resolve_location(importer, location, path) ||
                        wf_source_open(&source, path) || count_file(importer, &source) ||
                        read_range(importer, stored, &source, to);
    wf_source_close(&source);
    return failed ? wf_fail_within("external data \"%s\"", location) : WEFT_OK;
}

/* The caller may copy or remove these files, so only those that can be read are reported. */
static void report_data_file(const wf_onnx_importer *importer, const WfOnnx__Tensor *stored) {
    const char *location =
        stored ? wf_onnx_property(stored->external, stored->n_external, "location") : NULL;
    char path[WF_PATH_BYTES];
    if (location && resolve_location(importer, location, path) == WEFT_OK)
        importer->options.report_data_file(importer->options.user_data, path);
}

void wf_onnx_report_data_files(const wf_onnx_importer *importer) {
    const WfOnnx__Graph *model = importer->model;
    if (!importer->options.report_data_file || !importer->data_folder)
        return;
    for (size_t i = 0; i < model->n_initializers; i++)
        report_data_file(importer, model->initializers[i]);
    for (size_t i = 0; i < model->n_nodes; i++)
        for (size_t a = 0; a < model->nodes[i]->n_attributes; a++)
            report_data_file(importer, model->nodes[i]->attributes[a]->tensor);
}

static weft_status read_elements(wf_onnx_importer *importer, const WfOnnx__Tensor *stored,
                                 destination *to) {
    enum { EXTERNAL = 1 };
    WF_TRY(describe(stored, &to->tensor));
    WF_TRY(stored->location == EXTERNAL ? read_external(importer, stored, to)
                                        : read_inline(importer, stored, to));
    uint8_t *flags = to->tensor.data;
    for (int64_t i = 0; to->tensor.dtype == WEFT_BOOL && i < wf_count(&to->tensor.shape); i++)
        flags[i] = flags[i] != 0;
    return WEFT_OK;
}

weft_status wf_onnx_read_tensor(wf_onnx_importer *importer, const WfOnnx__Tensor *stored,
                                weft_tensor *tensor) {
    destination to = {0};
    const weft_status status = read_elements(importer, stored, &to);
    *tensor = to.tensor;
    return status;
}

const weft_tensor *wf_onnx_read_into_graph(wf_onnx_importer *importer,
                                           const WfOnnx__Tensor *stored) {
    destination to = {.is_for_graph = true};
    return read_elements(importer, stored, &to) ? NULL : to.kept;
}
