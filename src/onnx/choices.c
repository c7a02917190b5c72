/* Applying the options that say what trains: `trained`, `frozen`, `separate` and `ties`. This runs
 * during the survey, once every name has a symbol and before their uses are marked. */
#include <string.h>

#include "onnx/importer.h"
#include "platform/pattern.h"

typedef struct name_option {
    const char *name;
    const char *const *patterns;
    size_t count;
    wf_onnx_choice_flag flag;
} name_option;

/* The symbols that may stand for an initializer are the initializers, then the first output of each
 * node, and then the separate copies. This is NULL for a node whose output does not. */
static wf_onnx_symbol *stored_symbol(const wf_onnx_importer *importer, size_t index) {
    const WfOnnx__Graph *model = importer->model;
    if (index < model->n_initializers)
        return wf_onnx_symbol_named(importer, model->initializers[index]->name);
    index -= model->n_initializers;
    if (index >= model->n_nodes)
        return importer->copies.items[index - model->n_nodes];
    const WfOnnx__Node *node = model->nodes[index];
    wf_onnx_symbol *output =
        node->n_outputs ? wf_onnx_symbol_named(importer, node->outputs[0]) : NULL;
    return output && output->origin ? output : NULL;
}

/* Whether some initializer's name goes on from this one with a dot. */
static bool is_layer(const wf_onnx_importer *importer, const char *name) {
    const size_t length = strlen(name);
    for (size_t i = 0; i < importer->model->n_initializers; i++) {
        const char *weight = importer->model->initializers[i]->name;
        if (strncmp(weight, name, length) == 0 && weight[length] == '.')
            return true;
    }
    return false;
}

/* With `must_match`, a pattern that matches nothing fails, so that a misspelt name is noticed. */
static weft_status mark_matches(const wf_onnx_importer *importer, const name_option *option,
                                bool must_match) {
    const size_t symbols =
        importer->model->n_initializers + importer->model->n_nodes + importer->copies.count;
    for (size_t p = 0; p < option->count; p++) {
        const char *pattern = option->patterns ? option->patterns[p] : NULL;
        if (!pattern)
            return wf_fail(WEFT_ERROR_ARGUMENT, "item %zu of the option %s is NULL", p,
                           option->name);
        bool found = false;
        for (size_t i = 0; i < symbols; i++) {
            wf_onnx_symbol *symbol = stored_symbol(importer, i);
            if (symbol && wf_fits_pattern(pattern, symbol->name)) {
                symbol->choices |= option->flag;
                found = true;
            }
        }
        if (must_match && !found && is_layer(importer, pattern))
            return wf_fail(WEFT_ERROR_ARGUMENT,
                           "no initializer matches \"%s\", of the option %s. Write '%s.*' for the "
                           "weights of that layer",
                           pattern, option->name, pattern);
        if (must_match && !found)
            return wf_fail(WEFT_ERROR_ARGUMENT,
                           "no initializer matches \"%s\", of the option %s. `weft inspect` lists "
                           "their names. If the exporter renamed the weight, export again with "
                           "optimize=False, or with dynamo=False and do_constant_folding=False",
                           pattern, option->name);
    }
    return WEFT_OK;
}

bool wf_onnx_is_frozen(const wf_onnx_importer *importer, const wf_onnx_symbol *symbol) {
    return (symbol->choices & WF_CHOSEN_FROZEN) ||
           (importer->options.trained_count && !(symbol->choices & WF_CHOSEN_TRAINED));
}

/* A second name of an initializer gets its own tensor on request, or if only one name trains. */
static bool wants_own_tensor(const wf_onnx_importer *importer, const wf_onnx_symbol *copy) {
    return ((copy->choices | copy->origin->choices) & WF_CHOSEN_SEPARATE) ||
           wf_onnx_is_frozen(importer, copy) != wf_onnx_is_frozen(importer, copy->origin);
}

/* Has the node's input read a new symbol, "NAME#2" or the like, with the same stored tensor. */
static weft_status read_own_copy(wf_onnx_importer *importer, WfOnnx__Node *node, size_t input,
                                 const wf_onnx_symbol *shared) {
    char *name = wf_region_format(&importer->region, "%s#%d", shared->name, shared->copies_given);
    if (!name)
        return WEFT_ERROR_MEMORY;
    node->inputs[input] = name;
    WF_TRY(wf_onnx_define(importer, (wf_onnx_symbol){.initializer = shared->initializer,
                                                     .name = name,
                                                     .declaration = shared->declaration,
                                                     .choices = shared->choices}));
    return WF_APPEND(&importer->graph->allocator, &importer->copies,
                     wf_onnx_symbol_named(importer, name));
}

static weft_status separate_readers(wf_onnx_importer *importer, WfOnnx__Node *node) {
    for (size_t i = 0; i < node->n_inputs; i++) {
        wf_onnx_symbol *input = wf_onnx_symbol_named(importer, node->inputs[i]);
        if (input && input->initializer && (input->choices & WF_CHOSEN_SEPARATE) &&
            wf_onnx_reads_elements(node, i) && ++input->copies_given > 1)
            WF_TRY(read_own_copy(importer, node, i, input));
    }
    return WEFT_OK;
}

static weft_status find_tied(const wf_onnx_importer *importer, const char *name,
                             wf_onnx_symbol **symbol) {
    const wf_onnx_symbol *named = name ? wf_onnx_symbol_named(importer, name) : NULL;
    if (!named || !named->origin)
        return wf_fail(WEFT_ERROR_ARGUMENT, "\"%s\", of the option ties, is no initializer",
                       name ? name : "");
    *symbol = named->origin;
    return WEFT_OK;
}

static weft_status tie_twins(const wf_onnx_importer *importer) {
    const weft_onnx_options *options = &importer->options;
    if (options->tie_count && !options->ties)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the option ties is NULL");
    for (size_t i = 0; i < options->tie_count; i++) {
        wf_onnx_symbol *kept, *twin;
        WF_TRY(find_tied(importer, options->ties[i].kept, &kept));
        WF_TRY(find_tied(importer, options->ties[i].twin, &twin));
        if (kept == twin)
            continue;
        if (kept->tied_to || twin->tied_to || (twin->choices & WF_CHOSEN_KEPT))
            return wf_fail(WEFT_ERROR_ARGUMENT,
                           "\"%s\" is a twin in one tie, and so cannot be in another",
                           kept->tied_to ? kept->name : twin->name);
        /* They are one weight, so either name may say whether it trains. */
        kept->choices |= WF_CHOSEN_KEPT | (twin->choices & (WF_CHOSEN_TRAINED | WF_CHOSEN_FROZEN));
        twin->tied_to = kept;
    }
    return WEFT_OK;
}

weft_status wf_onnx_apply_choices(wf_onnx_importer *importer) {
    const weft_onnx_options *o = &importer->options;
    const name_option trained = {"trained", o->trained, o->trained_count, WF_CHOSEN_TRAINED};
    const name_option frozen = {"frozen", o->frozen, o->frozen_count, WF_CHOSEN_FROZEN};
    const name_option separate = {"separate", o->separate, o->separate_count, WF_CHOSEN_SEPARATE};
    /* What trains decides which copies are made, and a pattern may also name a copy. So these two
     * are matched before the copies exist, and again afterwards. */
    WF_TRY(mark_matches(importer, &trained, false));
    WF_TRY(mark_matches(importer, &frozen, false));
    WF_TRY(mark_matches(importer, &separate, true));
    wf_onnx_separate_copies(importer, wants_own_tensor);
    for (size_t n = 0; o->separate_count && n < importer->model->n_nodes; n++)
        WF_TRY(separate_readers(importer, importer->model->nodes[n]));
    WF_TRY(mark_matches(importer, &trained, true));
    WF_TRY(mark_matches(importer, &frozen, true));
    return tie_twins(importer);
}
