/* The stored vocabulary.
 *
 * 1. A built-in op can be saved only if a row below names it, or if it has the trait
 *    WF_OP_STORED. Saving any other fails with its name, as does saving an attribute that
 *    its row lacks, unless that is zero.
 * 2. Stored names and numbers are only ever added. tests/abi/graphs.txt records them.
 * 3. A stored name means the op or attribute of the same name, unless the row translates it.
 * 4. An attribute that holds a private enum is always translated. Public enums cannot change.
 * 5. Inputs and outputs are stored in the node's order, unless the row has an `input_at`. */
#include "formats/vocabulary.h"

#include <string.h>

#include "graph/leaf.h"
#include "graph/loops/gates.h"
#include "graph/structural.h"
#include "ops/dynamic/dynamic.h"
#include "ops/matmul/matmul.h"
#include "ops/norm/norm.h"
#include "ops/optimizer/optimizer.h"
#include "ops/registry.h"

/* Ops that have the same attributes. Each list ends with a NULL name. */
typedef struct wf_vocabulary_row {
    const char *const *ops, *const *attributes;
    const wf_word *translations;
    size_t (*input_at)(size_t position);
} wf_vocabulary_row;

#define OPS(...) .ops = ((const char *const[]){__VA_ARGS__, NULL})
#define ATTRIBUTES(...) .attributes = ((const char *const[]){__VA_ARGS__, NULL})
#define TRANSLATE(...) .translations = ((const wf_word[]){__VA_ARGS__, {0}})
#define VALUES(...) (const int64_t[]){__VA_ARGS__}, WF_LENGTH(((const int64_t[]){__VA_ARGS__}))

#define WINDOW "stride", "padding", "padding_end", "dilation", "padding_rule", "channels_last"
#define NORM "kind", "axes", "groups", "channels_last", "rectified", "held", "epsilon", "momentum"
/* When a norm's statistics are fixed. Files call that attribute "held". */
#define FIXINGS VALUES(WF_FIXED_NEVER, WF_FIXED_WHEN_CACHED, WF_FIXED_IN_INFERENCE, WF_FIXED_ALWAYS)

/* A file lists these ten controls, and then these seven slots for each parameter. */
static size_t step_input_at(size_t position, bool has_rows) {
    static const size_t controls[] = {WF_STEP_LEARNING_RATE,    WF_STEP_COUNT,
                                      WF_STEP_SETTINGS,         WF_STEP_GRADIENT_NORM,
                                      WF_STEP_PLATEAU,          WF_STEP_LOSS_SCALE,
                                      WF_STEP_CLEAN_STEPS,      WF_STEP_BATCH_WEIGHT,
                                      WF_STEP_ACCUMULATED_RUNS, WF_STEP_ACCUMULATED_WEIGHT};
    static const size_t slots[] = {WF_SLOT_PARAMETER,   WF_SLOT_GRADIENT, WF_SLOT_MASTER,
                                   WF_SLOT_ACCUMULATOR, WF_SLOT_MOMENTS,  WF_SLOT_MOMENTS + 1,
                                   WF_SLOT_MOMENTS + 2, WF_SLOT_ROWS};
    const size_t stored_slots = has_rows ? 8 : 7;
    _Static_assert(WF_SLOT_PARAMETER == 0, "the position after the last must give the count");
    if (position < WF_LENGTH(controls))
        return controls[position];
    const size_t slot = position - WF_LENGTH(controls);
    return WF_STEP_CONTROLS + slot / stored_slots * WF_SLOTS + slots[slot % stored_slots];
}

static size_t optimizer_input_at(size_t position) {
    return step_input_at(position, false);
}

static size_t lazy_optimizer_input_at(size_t position) {
    return step_input_at(position, true);
}

#define OPTIMIZER_WORDS                                                                            \
    ATTRIBUTES("algorithm", "beta1", "beta2", "dampening", "epsilon", "learning_rate_decay",       \
               "nesterov", "max_gradient_norm", "accumulation_steps", "growth_factor",             \
               "backoff_factor", "growth_interval", "schedule", "maximize", "warmup_steps",        \
               "total_steps", "period", "patience", "cooldown", "gamma", "min_factor",             \
               "threshold"),                                                                       \
        TRANSLATE({"algorithm", "algorithm",                                                       \
                   VALUES(WF_SGD, WF_ADAM, WF_ADAMW, WF_ADAGRAD, WF_RMSPROP, WF_LAMB)})

static const wf_vocabulary_row rows[] = {
    {OPS("input", "constant", "variable", "identity", "stop_gradient", "zeros_like", "accumulate",
         "copy", "assign", "group", "after", "dimensions", "range", "reshape_like", "expand_like",
         "sum_like", "global_norm", "plain_or_fused", "either", "with_gradient_of")},
    {OPS("gate"), ATTRIBUTES("when")},
    {OPS("concat", "slice_by", "index_select", "index_add", "gather", "scatter", "scatter_add",
         "softmax", "log_softmax", "softmax_backward", "log_softmax_backward"),
     ATTRIBUTES("axis")},

    {OPS("attention", "attention_backward"), ATTRIBUTES("causal", "scale", "dropout", "stream")},
    {OPS("rotate_pairs"), ATTRIBUTES("interleaved")},
    {OPS("kv_cache"), ATTRIBUTES("axis", "capacity")},
    {OPS("matmul"), ATTRIBUTES("form"),
     TRANSLATE(
         {"form", "form", VALUES(WF_A_B, WF_A_B_TRANSPOSED, WF_A_TRANSPOSED_B, WF_OUTER_SUM)})},
    {OPS("conv", "conv_transpose", "conv_weight_gradient"),
     ATTRIBUTES(WINDOW, "output_padding", "groups")},
    {OPS("max_pool", "max_pool_pick", "max_pool_route", "avg_pool", "avg_pool_spread"),
     ATTRIBUTES(WINDOW, "kernel", "ceil_mode", "count_include_pad")},
    {OPS("norm", "norm_backward", "norm_statistics", "norm_gate"), ATTRIBUTES(NORM),
     TRANSLATE({"held", "fixed", FIXINGS})},
    {OPS("norm_view"), ATTRIBUTES(NORM, "extent"),
     TRANSLATE({"held", "fixed", FIXINGS},
               {"extent", "extent", VALUES(WF_PER_ELEMENT, WF_PER_CHANNEL, WF_PER_SET)})},

    {OPS("reshape"), ATTRIBUTES("begin", "end", "lengths")},
    {OPS("permute"), ATTRIBUTES("order")},
    {OPS("expand"), ATTRIBUTES("lengths")},
    {OPS("slice", "slice_backward"), ATTRIBUTES("axis", "start", "stop", "step")},
    {OPS("select"), ATTRIBUTES("axis", "index")},
    {OPS("split"), ATTRIBUTES("axis", "lengths", "shares")},
    {OPS("roll"), ATTRIBUTES("axis", "shift")},
    {OPS("pad"), ATTRIBUTES("before", "after")},
    {OPS("pad_indices"), ATTRIBUTES("axis", "mode", "before", "after")},
    {OPS("move_axes"), ATTRIBUTES("back")},
    {OPS("shape_from"), ATTRIBUTES("rule", "expected"),
     TRANSLATE(
         {"rule", "rule",
          VALUES(WF_SHAPE_EXACT, WF_SHAPE_BROADCAST, WF_SHAPE_RESHAPE, WF_SHAPE_RESHAPE_OR_KEEP)})},
    {OPS("positions"), ATTRIBUTES("axis", "dtype")},
    {OPS("resize_table"), ATTRIBUTES("axis", "mode", "coordinates", "rounding", "length", "scale")},

    {OPS("sum", "mean", "prod", "max", "min"), ATTRIBUTES("axes", "keep_dims")},
    {OPS("count"), ATTRIBUTES("axes", "dtype")},
    {OPS("cumsum"), ATTRIBUTES("axis", "reverse")},
    {OPS("topk_indices"), ATTRIBUTES("axis", "count", "smallest", "nan_first")},

    {OPS("dropout"), ATTRIBUTES("stream", "probability")},
    {OPS("random"), ATTRIBUTES("stream", "distribution", "offset", "scale", "largest")},
    {OPS("cross_entropy", "cross_entropy_backward", "nll_loss", "nll_loss_backward"),
     ATTRIBUTES("class_axis", "reduction", "ignore_index", "label_smoothing")},
    {OPS("optimizer_step"), OPTIMIZER_WORDS, .input_at = optimizer_input_at},
    {OPS("lazy_optimizer_step"), OPTIMIZER_WORDS, .input_at = lazy_optimizer_input_at},
};

/* The ops of src/graph belong to no family, so the registry does not list them. */
static const weft_op *const graph_ops[] = {
    &wf_input_op,         &wf_constant_op,   &wf_variable_op,        &wf_identity_op,
    &wf_stop_gradient_op, &wf_zeros_like_op, &wf_accumulate_op,      &wf_copy_op,
    &wf_assign_op,        &wf_group_op,      &wf_after_op,           &wf_plain_or_fused_op,
    &wf_gate_op,          &wf_either_op,     &wf_with_gradient_of_op};

static wf_word translate(const wf_vocabulary_row *row, const char *stored) {
    for (const wf_word *word = row->translations; word && word->stored; word++)
        if (strcmp(word->stored, stored) == 0)
            return *word;
    return (wf_word){.stored = stored, .internal = stored};
}

/* Among `names`, which are the row's ops or its attributes, the one that means `internal`. */
static wf_word find_word(const wf_vocabulary_row *row, const char *const *names,
                         const char *internal) {
    for (; names && *names; names++)
        if (strcmp(translate(row, *names).internal, internal) == 0)
            return translate(row, *names);
    return (wf_word){0};
}

static const weft_op *find_op(const char *internal) {
    for (size_t i = 0; i < WF_LENGTH(graph_ops); i++)
        if (strcmp(graph_ops[i]->name, internal) == 0)
            return graph_ops[i];
    return wf_find_builtin_op(internal);
}

const weft_op *wf_storable_op(const char *name) {
    for (const wf_vocabulary_row *row = rows; row < rows + WF_LENGTH(rows); row++)
        for (const char *const *stored = row->ops; *stored; stored++)
            if (strcmp(*stored, name) == 0)
                return find_op(translate(row, name).internal);
    const weft_op *op = wf_find_builtin_op(name);
    return op && (op->flags & WF_OP_STORED) ? op : NULL;
}

wf_stored_op wf_stored_op_of(const weft_op *op) {
    if (op->flags & (WF_OP_FROM_USER | WF_OP_STORED))
        return (wf_stored_op){op->name, NULL};
    for (const wf_vocabulary_row *row = rows; row < rows + WF_LENGTH(rows); row++) {
        const char *stored = find_word(row, row->ops, op->name).stored;
        if (stored)
            return (wf_stored_op){stored, row};
    }
    return (wf_stored_op){0};
}

const weft_op *wf_storable_op_at(size_t index) {
    for (size_t i = 0;; i++) {
        const weft_op *op =
            i < WF_LENGTH(graph_ops) ? graph_ops[i] : wf_builtin_op(i - WF_LENGTH(graph_ops));
        if (!op || (wf_stored_op_of(op).name && index-- == 0))
            return op;
    }
}

wf_word wf_stored_attribute(wf_stored_op op, const weft_attribute *attribute) {
    return op.row ? find_word(op.row, op.row->attributes, attribute->name)
                  : (wf_word){.stored = attribute->name, .internal = attribute->name};
}

int64_t wf_stored_number(const wf_word *attribute, int64_t value) {
    int64_t number = attribute->value_count - 1;
    while (number >= 0 && attribute->values[number] != value)
        number--;
    return number;
}

size_t wf_input_at(wf_stored_op op, size_t position) {
    return op.row && op.row->input_at ? op.row->input_at(position) : position;
}
