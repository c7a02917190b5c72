/* Weights that an exporter split or merged. It splits a tied weight when it stores a transposed
 * copy for one reader, and it merges weights that happen to be equal. The file cannot tell either
 * from what the author meant, so the importer warns, and the options decide. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <weft/layout.h>

#include "base/random.h"
#include "graph/variables/first_value.h"
#include "onnx/importer.h"

typedef enum likeness { UNLIKE, EQUAL, TRANSPOSED } likeness;

/* NULL for a variable that the import shares with an earlier part of the graph, if that one starts
 * from something other than a tensor, or a run has packed it. */
static const weft_tensor *elements_of(const weft_value *leaf) {
    return wf_is_packed(leaf) ? NULL : leaf->node->leaf->initializer.tensor;
}

static const char *element_at(const weft_tensor *matrix, int64_t row, int64_t column) {
    return (const char *)matrix->data +
           (row * matrix->shape.dims[1] + column) * wf_dtype_bytes(matrix->dtype);
}

static bool is_transpose(const weft_tensor *a, const weft_tensor *b) {
    if (a->shape.rank != 2 || b->shape.rank != 2 || a->shape.dims[0] != b->shape.dims[1] ||
        a->shape.dims[1] != b->shape.dims[0] || wf_count(&a->shape) == 0)
        return false;
    for (int64_t row = 0; row < a->shape.dims[0]; row++)
        for (int64_t column = 0; column < a->shape.dims[1]; column++)
            if (memcmp(element_at(a, row, column), element_at(b, column, row),
                       weft_dtype_size(a->dtype)) != 0)
                return false;
    return true;
}

static likeness compare(const weft_tensor *a, const weft_tensor *b) {
    if (a->dtype != b->dtype)
        return UNLIKE;
    const size_t bytes = (size_t)wf_tensor_bytes(a);
    if (wf_shapes_equal(&a->shape, &b->shape) && (!bytes || memcmp(a->data, b->data, bytes) == 0))
        return EQUAL;
    return is_transpose(a, b) ? TRANSPOSED : UNLIKE;
}

/* This reads the kept weight from the file again, since its variable may be a shared one that
 * starts from other elements. */
weft_value *wf_onnx_build_twin(wf_onnx_importer *importer, const wf_onnx_symbol *twin,
                               const weft_tensor *elements) {
    weft_graph *graph = importer->graph;
    const wf_onnx_symbol *kept = twin->tied_to;
    weft_tensor stored;
    const weft_status status = wf_onnx_read_tensor(importer, kept->initializer, &stored);
    const likeness found = status ? UNLIKE : compare(&stored, elements);
    wf_release(&graph->allocator, stored.data);
    if (status)
        return wf_graph_failed(graph);
    if (found == UNLIKE)
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT,
                             "\"%s\" cannot be tied to \"%s\": it holds neither the same elements "
                             "nor their transpose",
                             twin->name, kept->name);
    return found == EQUAL ? kept->value : weft_transpose(graph, kept->value, 0, 1);
}

/* ---- Warnings ---- */

void wf_onnx_warn(const wf_onnx_importer *importer, const char *format, ...) {
    if (!importer->options.report_warning)
        return;
    char text[WF_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    importer->options.report_warning(importer->options.user_data, text);
}

/* A text that a matrix shares with its transpose and with few others, from its diagonal and size.
 * So each matrix is compared with at most one earlier one. */
static const char *key_of(wf_onnx_importer *importer, const weft_tensor *matrix) {
    uint64_t hash = (uint64_t)wf_count(&matrix->shape);
    for (int64_t i = 0; i < wf_min(matrix->shape.dims[0], matrix->shape.dims[1]); i++) {
        uint64_t bits = 0;
        memcpy(&bits, element_at(matrix, i, i), weft_dtype_size(matrix->dtype));
        hash = wf_random_bits(hash, bits);
    }
    return wf_region_format(&importer->region, "%" PRIx64, hash);
}

/* Matrices of one repeated number are left out, since many layers start as zeros. */
static weft_status warn_of_twin(wf_onnx_importer *importer, wf_onnx_symbol *symbol) {
    const weft_tensor *matrix = elements_of(symbol->value);
    if (!matrix || matrix->shape.rank != 2 || wf_onnx_is_uniform(matrix) ||
        (symbol->choices & WF_CHOSEN_SEPARATE))
        return WEFT_OK;
    const char *key = key_of(importer, matrix);
    if (!key)
        return WEFT_ERROR_MEMORY;
    const wf_onnx_symbol *earlier = wf_name_map_get(&importer->matrices, key);
    if (!earlier)
        return wf_name_map_put(&importer->matrices, &importer->graph->allocator, key, symbol);
    const likeness found = compare(elements_of(earlier->value), matrix);
    const bool either_trains = weft_value_role(earlier->value) == WEFT_PARAMETER ||
                               weft_value_role(symbol->value) == WEFT_PARAMETER;
    if (found != UNLIKE && either_trains)
        wf_onnx_warn(
            importer,
            "\"%s\" holds the %s of \"%s\", but they will train apart. If they were one tied "
            "weight, tie them",
            symbol->name, found == EQUAL ? "same elements as those" : "transpose", earlier->name);
    return WEFT_OK;
}

weft_status wf_onnx_warn_of_weights(wf_onnx_importer *importer) {
    if (!importer->options.report_warning)
        return WEFT_OK;
    for (size_t i = 0; i < importer->model->n_initializers; i++) {
        wf_onnx_symbol *symbol =
            wf_onnx_symbol_named(importer, importer->model->initializers[i]->name);
        if (!symbol->initializer || symbol->tied_to || !weft_value_role(symbol->value))
            continue;
        if (weft_value_role(symbol->value) == WEFT_PARAMETER && symbol->readers > 1)
            wf_onnx_warn(
                importer,
                "\"%s\" is read in %d places, which will train it as one weight. If the exporter "
                "merged weights that were only equal, separate them",
                symbol->name, symbol->readers);
        WF_TRY(warn_of_twin(importer, symbol));
    }
    return WEFT_OK;
}
