/* An import from start to end, and the inputs and outputs of the model that it gives. */
#include <stdio.h>
#include <stdlib.h>

#include "base/options.h"
#include "base/text.h"
#include "graph/names.h"
#include "onnx/build.h"

static weft_shape declared_shape(const WfOnnx__Shape *declared) {
    weft_shape shape = {(int64_t)declared->n_dims, {0}};
    for (int64_t axis = 0; axis < shape.rank; axis++) {
        const WfOnnx__Dimension *dimension = declared->dims[axis];
        shape.dims[axis] =
            dimension->has_length && dimension->length >= 0 ? dimension->length : WEFT_ANY;
    }
    return shape;
}

static weft_status build_input(wf_onnx_importer *importer, wf_onnx_symbol *symbol) {
    const WfOnnx__TensorType *declared = symbol->input->type->tensor;
    const weft_dtype dtype = wf_onnx_dtype(declared->type);
    const weft_shape shape = declared_shape(declared->shape);
    WF_TRY(wf_onnx_find_in_scope(importer->graph, symbol->name, &symbol->value));
    const weft_value *given = symbol->value;
    if (!given)
        symbol->value = weft_input(importer->graph, symbol->name, dtype, shape);
    else if (wf_dtype_of(given) != dtype || !wf_shapes_match(wf_shape_of(given), &shape))
        return wf_fail(wf_dtype_of(given) != dtype ? WEFT_ERROR_DTYPE : WEFT_ERROR_SHAPE,
                       "the input \"%s\" is %s %s, but the graph's value of that name is %s %s",
                       symbol->name, weft_dtype_name(dtype), WF_SHAPE_TEXT(&shape),
                       weft_dtype_name(wf_dtype_of(given)), WF_SHAPE_TEXT(wf_shape_of(given)));
    return weft_graph_status(importer->graph);
}

/* A new head needs the width of its features, and the weights of the old one tell it. */
static weft_value *with_known_width(wf_onnx_importer *importer, const wf_onnx_symbol *symbol) {
    weft_value *x = symbol->value;
    if (!symbol->head || wf_rank_of(x) == 0 || wf_length_of(x, -1) != WEFT_ANY)
        return x;
    const wf_onnx_symbol *weight = wf_onnx_symbol_named(importer, symbol->head->inputs[1])->origin;
    if (!weight || weight->initializer->n_dims != 2)
        return x;
    const wf_onnx_node head = {importer, importer->graph, symbol->head, NULL, NULL, 0, NULL, 0};
    const int64_t width = weight->initializer->dims[wf_onnx_int(&head, "transB", 0) != 0];
    return weft_unflatten(importer->graph, x, -1, WEFT_SHAPE(width));
}

/* The features of known width are a new value, and a file cannot give two values one name. So they
 * take the symbol's name, or get one of their own if an input or a weight must keep that. */
static weft_status name_output(wf_onnx_importer *importer, wf_onnx_symbol *symbol) {
    weft_graph *graph = importer->graph;
    weft_value *plain = symbol->value;
    WF_TRY(wf_add_name(graph, plain, symbol->name));
    symbol->value = with_known_width(importer, symbol);
    if (symbol->value == plain || !symbol->value)
        return weft_graph_status(graph);
    if (plain->node->leaf || symbol->input) {
        symbol->name = wf_region_format(&importer->region, "%s_features", symbol->name);
        return symbol->name ? wf_add_name(graph, symbol->value, symbol->name) : WEFT_ERROR_MEMORY;
    }
    const char *full = wf_full_name(graph, symbol->name);
    return full ? wf_move_name(plain, full, symbol->value) : weft_last_status();
}

static weft_status check_declared_type(const wf_onnx_symbol *output) {
    const WfOnnx__Type *type = output->declaration ? output->declaration->type : NULL;
    if (!type || !type->tensor || !type->tensor->type ||
        wf_onnx_dtype(type->tensor->type) == wf_dtype_of(output->value))
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_FORMAT, "the output \"%s\" is declared %s, but its node gives %s",
                   output->name, wf_onnx_type_name(type->tensor->type),
                   weft_dtype_name(wf_dtype_of(output->value)));
}

typedef struct listing {
    weft_value **values;
    const char **names;
    size_t count;
} listing;

static weft_status start_listing(weft_graph *graph, size_t capacity, listing *list) {
    *list = (listing){wf_region_allocate(&graph->region, capacity, sizeof(weft_value *)),
                      wf_region_allocate(&graph->region, capacity, sizeof(char *)), 0};
    return list->values && list->names ? WEFT_OK : WEFT_ERROR_MEMORY;
}

static weft_status add_to(weft_graph *graph, listing *list, weft_value *value, const char *name) {
    WF_TRY(weft_graph_status(graph));
    list->values[list->count] = value;
    list->names[list->count] = wf_region_format(&graph->region, "%s", name);
    return list->names[list->count++] ? WEFT_OK : WEFT_ERROR_MEMORY;
}

static weft_status name_dimensions(weft_graph *graph, weft_value *input, const WfOnnx__Shape *shape,
                                   const char **names) {
    for (size_t axis = 0; axis < WEFT_MAX_RANK; axis++) {
        names[axis] = axis < shape->n_dims
                          ? wf_region_format(&graph->region, "%s", shape->dims[axis]->name)
                          : "";
        if (!names[axis])
            return WEFT_ERROR_MEMORY;
        WF_TRY(wf_offer_dimension_name(input, (int64_t)axis, names[axis]));
    }
    return WEFT_OK;
}

static weft_status build_inputs(wf_onnx_importer *importer, weft_model *result) {
    weft_graph *graph = importer->graph;
    const size_t most = importer->model->n_inputs;
    listing inputs;
    WF_TRY(start_listing(graph, most, &inputs));
    const char **dimensions =
        wf_region_allocate(&graph->region, most * WEFT_MAX_RANK, sizeof(char *));
    if (!dimensions)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < most; i++) {
        wf_onnx_symbol *symbol = wf_onnx_symbol_named(importer, importer->model->inputs[i]->name);
        if (!symbol->input)
            continue;
        WF_TRY(build_input(importer, symbol));
        WF_TRY(name_dimensions(graph, symbol->value, symbol->input->type->tensor->shape,
                               dimensions + inputs.count * WEFT_MAX_RANK));
        WF_TRY(add_to(graph, &inputs, symbol->value, symbol->name));
    }
    result->inputs = (weft_values){inputs.values, inputs.count};
    result->input_names = inputs.names;
    result->dimension_names = dimensions;
    return WEFT_OK;
}

static weft_status list_outputs(wf_onnx_importer *importer, weft_model *result) {
    weft_graph *graph = importer->graph;
    listing outputs;
    WF_TRY(start_listing(graph, importer->outputs.count, &outputs));
    for (size_t i = 0; i < importer->outputs.count; i++) {
        wf_onnx_symbol *symbol = importer->outputs.items[i];
        WF_TRY(check_declared_type(symbol));
        WF_TRY(name_output(importer, symbol));
        WF_TRY(add_to(graph, &outputs, symbol->value, symbol->name));
    }
    result->outputs = (weft_values){outputs.values, outputs.count};
    result->output_names = outputs.names;
    return WEFT_OK;
}

static const char *folder_of(wf_onnx_importer *importer, const char *path) {
    return wf_region_format(&importer->region, "%.*s.", wf_folder_length(path), path);
}

static weft_status choose_data_folder(wf_onnx_importer *importer, const wf_source *source) {
    importer->data_folder = importer->options.data_folder;
    if (importer->data_folder || source->memory)
        return WEFT_OK;
    char real[WF_PATH_BYTES];
    importer->data_folder = folder_of(importer, source->name);
    importer->real_folder =
        folder_of(importer, wf_resolve_path(source->name, real) ? real : source->name);
    return importer->data_folder && importer->real_folder ? WEFT_OK : WEFT_ERROR_MEMORY;
}

static weft_status build_model(wf_onnx_importer *importer, const wf_source *source,
                               const weft_onnx_options *options, weft_model *result) {
    WF_TRY(WF_READ_OPTIONS(&importer->options, options));
    WF_TRY(choose_data_folder(importer, source));
    WF_TRY(wf_onnx_parse(importer, source));
    WF_TRY(wf_onnx_gather_subgraphs(importer));
    wf_onnx_report_data_files(importer);
    WF_TRY(wf_onnx_survey(importer));
    WF_TRY(wf_onnx_check_support(importer));
    WF_TRY(wf_onnx_read_roles(importer));
    result->size = sizeof *result;
    WF_TRY(build_inputs(importer, result));
    WF_TRY(wf_onnx_build_main(importer));
    WF_TRY(list_outputs(importer, result));
    return wf_onnx_warn_of_weights(importer);
}

/* `opened` is the outcome of opening the source, which this closes. */
static const weft_model *import(weft_graph *graph, wf_source *source, weft_status opened,
                                const weft_onnx_options *options) {
    wf_onnx_importer importer = {.graph = graph,
                                 .options = WEFT_ONNX_DEFAULTS,
                                 .region = {.allocator = &graph->allocator},
                                 .first_node = graph->nodes.count,
                                 .first_value = graph->value_count,
                                 .folded_nodes = graph->nodes.count};
    weft_model *result = opened ? NULL : wf_region_allocate(&graph->region, 1, sizeof *result);
    if (!result || build_model(&importer, source, options, result)) {
        wf_fail_within("%s", source->name);
        graph->status = WEFT_OK; /* so that this fuller message replaces a builder's */
        wf_graph_failed(graph);
        result = NULL;
    }
    wf_source_close(source);
    wf_release(&graph->allocator, importer.subgraphs.items);
    wf_release(&graph->allocator, importer.nodes.items);
    wf_release(&graph->allocator, importer.initializers.items);
    wf_release(&graph->allocator, importer.facts.items);
    wf_release(&graph->allocator, importer.outputs.items);
    wf_release(&graph->allocator, importer.copies.items);
    wf_name_map_release(&importer.symbols, &graph->allocator);
    wf_name_map_release(&importer.matrices, &graph->allocator);
    wf_name_map_release(&importer.roles, &graph->allocator);
    wf_name_map_release(&importer.data_files, &graph->allocator);
    wf_region_release(&importer.region);
    return result;
}

const weft_model *weft_import_onnx(weft_graph *graph, const char *path,
                                   const weft_onnx_options *options) {
    wf_source source;
    if (weft_graph_status(graph))
        return NULL;
    return import(graph, &source, wf_source_open(&source, path), options);
}

const weft_model *weft_import_onnx_from_memory(weft_graph *graph, const void *bytes, size_t size,
                                               const weft_onnx_options *options) {
    wf_source source;
    if (weft_graph_status(graph))
        return NULL;
    return import(graph, &source, wf_source_from_memory(&source, bytes, size), options);
}
