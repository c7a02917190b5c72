/* What each initializer becomes. ONNX does not say which are weights, and exporters store
 * epsilons, exponents and masks among them, which training must leave alone. */
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "graph/leaf.h"
#include "graph/variables/first_value.h"
#include "onnx/importer.h"

/* PyTorch's newer exporter lists the module's tensors as lines of "name: KIND target='name'". */
weft_status wf_onnx_read_roles(wf_onnx_importer *importer) {
    static const char target[] = " target='", parameter[] = "PARAMETER";
    static const weft_role roles[] = {WEFT_BUFFER, WEFT_PARAMETER};
    const size_t letters = sizeof parameter - 1;
    const char *line = wf_onnx_property(importer->model->properties, importer->model->n_properties,
                                        "pkg.torch.export.ExportedProgram.graph_signature");
    importer->lists_roles = line != NULL;
    for (const char *found; line && (found = strstr(line, target));) {
        const bool trains =
            (size_t)(found - line) >= letters && strncmp(found - letters, parameter, letters) == 0;
        const char *start = found + strlen(target);
        const size_t length = strcspn(start, "'");
        char *name = wf_region_allocate(&importer->region, length + 1, 1);
        if (!name)
            return WEFT_ERROR_MEMORY;
        memcpy(name, start, length);
        if (!wf_name_map_get(&importer->roles, name))
            WF_TRY(wf_name_map_put(&importer->roles, &importer->graph->allocator, name,
                                   (void *)&roles[trains]));
        line = start + length;
    }
    return WEFT_OK;
}

static weft_role listed_role(const wf_onnx_importer *importer, const char *name, size_t length) {
    char whole[WF_MAX_NAME_BYTES + 1];
    if (length >= sizeof whole)
        return WEFT_NOT_A_VARIABLE;
    memcpy(whole, name, length);
    whole[length] = 0;
    const weft_role *role = wf_name_map_get(&importer->roles, whole);
    return role ? *role : WEFT_NOT_A_VARIABLE;
}

/* The role that the exporter lists for the tensor, or for those that it computed the tensor from.
 * WEFT_NOT_A_VARIABLE if it lists none. */
static weft_role exported_role(const wf_onnx_importer *importer, const wf_onnx_symbol *symbol) {
    const char *stored = symbol->initializer->name; /* a separate copy has a name of its own */
    weft_role role = listed_role(importer, symbol->name, strlen(symbol->name));
    role = role ? role : listed_role(importer, stored, strlen(stored));
    const WfOnnx__Declaration *declared = symbol->declaration;
    if (role || !declared)
        return role;
    const char *sources = wf_onnx_property(declared->properties, declared->n_properties,
                                           "pkg.onnxscript.optimizer.folded_from");
    while (sources && *sources && role != WEFT_PARAMETER) { /* "['a', 'b']" */
        const size_t length = strcspn(sources, "'");
        const weft_role listed = listed_role(importer, sources, length);
        role = listed ? listed : role;
        sources += length + (sources[length] != 0);
    }
    return role;
}

static bool has_generated_name(const char *name) {
    static const char prefixes[][12] = {"/", "onnx::", "val_", "const", "Constant", "ortshared"};
    for (size_t i = 0; i < WF_LENGTH(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return !name[strspn(name, "0123456789")];
}

bool wf_onnx_is_uniform(const weft_tensor *tensor) {
    const int64_t size = wf_dtype_bytes(tensor->dtype), bytes = wf_tensor_bytes(tensor);
    return bytes <= size ||
           memcmp(tensor->data, (char *)tensor->data + size, (size_t)(bytes - size)) == 0;
}

static bool is_mask(const weft_tensor *tensor) {
    const double lowest = tensor->dtype == WEFT_F16 ? -65504 : -1e30;
    for (int64_t i = 0; i < wf_count(&tensor->shape); i++)
        if (wf_load_double(tensor->data, tensor->dtype, i) <= lowest)
            return true;
    return false;
}

/* Follows the table in docs/onnx.md. WEFT_NOT_A_VARIABLE stands for a constant. */
static weft_role choose_role(const wf_onnx_importer *importer, const wf_onnx_symbol *symbol,
                             const weft_tensor *tensor) {
    const bool has_bytes = tensor->dtype == WEFT_I8 || tensor->dtype == WEFT_U8;
    if (has_bytes && (symbol->uses & WF_AS_WEIGHT) && !(symbol->uses & WF_AS_SETTING))
        return WEFT_BUFFER;
    if (!wf_is_float(tensor->dtype) || (symbol->uses & WF_AS_SETTING))
        return WEFT_NOT_A_VARIABLE;
    if (symbol->uses == WF_AS_STATISTIC)
        return WEFT_BUFFER;
    if (symbol->choices & WF_CHOSEN_TRAINED)
        return WEFT_PARAMETER;
    const weft_role exported = exported_role(importer, symbol);
    if (exported)
        return exported;
    if (symbol->uses & WF_AS_WEIGHT)
        return WEFT_PARAMETER;
    const bool is_filler = wf_count(&tensor->shape) <= 1 ||
                           (symbol->uses == WF_AS_AFFINE && wf_onnx_is_uniform(tensor));
    const bool generated =
        importer->lists_roles || symbol->is_from_constant || has_generated_name(symbol->name);
    return (generated && is_filler) || is_mask(tensor) ? WEFT_NOT_A_VARIABLE : WEFT_PARAMETER;
}

/* `is_kept` says that the graph has the tensor already. Otherwise the builders copy it. */
static weft_value *build_leaf(const wf_onnx_importer *importer, const wf_onnx_symbol *symbol,
                              const weft_tensor *tensor, bool is_kept) {
    weft_graph *graph = importer->graph;
    const weft_initializer elements = {WEFT_INIT_COPY, .tensor = tensor};
    weft_role role = choose_role(importer, symbol, tensor);
    if (!role)
        return is_kept ? wf_add_leaf(graph, &wf_constant_op, tensor->dtype, tensor->shape,
                                     &(wf_leaf){.initializer = elements})
                       : weft_constant(graph, *tensor);
    role = wf_onnx_is_frozen(importer, symbol) ? WEFT_BUFFER : role;
    return is_kept
               ? wf_variable_holding(graph, symbol->name, role, tensor)
               : weft_variable(graph, symbol->name, role, tensor->dtype, tensor->shape, elements);
}

static weft_value *fail_to_read(weft_graph *graph, const WfOnnx__Tensor *stored) {
    wf_fail_within("initializer \"%s\"", stored->name);
    return wf_graph_failed(graph);
}

/* A twin needs no elements of its own, and a variable that is shared has them already. So those are
 * read into memory that can be released, and all others straight into the graph. */
weft_value *wf_onnx_build_initializer(wf_onnx_importer *importer, const wf_onnx_symbol *symbol,
                                      const WfOnnx__Tensor *stored) {
    weft_graph *graph = importer->graph;
    if (!symbol->tied_to && !graph->sharing) {
        const weft_tensor *kept = wf_onnx_read_into_graph(importer, stored);
        return kept ? build_leaf(importer, symbol, kept, true) : fail_to_read(graph, stored);
    }
    weft_tensor tensor;
    weft_value *value = wf_onnx_read_tensor(importer, stored, &tensor) ? fail_to_read(graph, stored)
                        : symbol->tied_to ? wf_onnx_build_twin(importer, symbol, &tensor)
                                          : build_leaf(importer, symbol, &tensor, false);
    wf_release(&graph->allocator, tensor.data);
    return value;
}
