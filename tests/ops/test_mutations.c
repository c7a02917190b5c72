/* A saved graph can give an op any attributes and any inputs, not only those that a builder would.
 * So each node of each row is built again alone, with a few random changes, then differentiated and
 * run. It may be refused, but must not crash or write outside its outputs. The sanitizers see more.
 *
 * `test_ops mutations FAMILY[/ROW]` runs a part. WEFT_TEST_MUTATIONS=N makes N changed copies of
 * each node, and prints each before it is tried. */
#include <inttypes.h>
#include <stdio.h>

#include "base/random.h"
#include "exec/program.h"
#include "formats/vocabulary.h"
#include "graph/autodiff.h"
#include "graph/leaf.h"
#include "graph/node.h"
#include "ops/elementwise/elementwise.h"
#include "platform/memory.h"
#include "support/op_trial.h"

enum { MOST_INPUTS = 32, MOST_ATTRIBUTE_WORDS = 512, MOST_BYTES = 1 << 21, USUAL_MUTATIONS = 4 };

typedef enum leaf_kind { ABSENT_LEAF, INPUT, OPEN_INPUT, CONSTANT, VARIABLE, KINDS } leaf_kind;

typedef struct operand {
    leaf_kind kind;
    weft_dtype dtype;
    weft_shape shape;
    const weft_tensor *elements; /* of a constant, while they fit */
    bool is_wild;                /* its elements are extreme */
} operand;

typedef struct mutant {
    const weft_op *op;
    operand operands[MOST_INPUTS];
    int count;
    int64_t attributes[MOST_ATTRIBUTE_WORDS];
} mutant;

static uint64_t key, draws;

static int64_t below(int64_t limit) {
    return (int64_t)(wf_random_bits(key, draws++) % (uint64_t)limit);
}

static int64_t another_integer(int64_t old) {
    static const int64_t extremes[] = {
        64,        1000,          INT32_MAX,        INT32_MIN,        INT64_C(1) << 32,
        INT64_MIN, INT64_MIN + 1, INT64_C(1) << 47, INT64_C(1) << 62, INT64_MAX};
    const int64_t choice = below(3);
    if (choice == 0)
        return extremes[below(WF_LENGTH(extremes))];
    return choice == 1 ? below(13) - 3 : (int64_t)((uint64_t)old + 2 * (uint64_t)below(2) - 1);
}

static double another_real(void) {
    static const double extremes[] = {0,    -1,     0.5,      2,         1e-320,
                                      1e18, -1e300, INFINITY, -INFINITY, NAN};
    return extremes[below(WF_LENGTH(extremes))];
}

static void change_attribute(mutant *m) {
    int64_t count = 0;
    while (m->op->attributes[count].name)
        count++;
    const weft_attribute *field = &m->op->attributes[below(count)];
    int64_t *word = &m->attributes[field->offset / sizeof *word];
    if (field->type == WEFT_ATTRIBUTE_FLOAT) {
        memcpy(word, &(double){another_real()}, sizeof *word);
    } else if (field->type == WEFT_ATTRIBUTE_INTS && (*word == 0 || below(3) == 0)) {
        *word = below(below(2) ? wf_min(*word + 2, WEFT_MAX_INTS) : WEFT_MAX_INTS + 1);
    } else {
        word += field->type == WEFT_ATTRIBUTE_INTS ? 1 + below(*word) : 0;
        *word = another_integer(*word);
    }
}

/* Of one operand, or of all that agreed with it, which more often passes for valid. */
static void change_layout(mutant *m, const operand *chosen) {
    const operand old = *chosen;
    const bool everywhere = below(2);
    const int64_t what = below(4), length = below(2) ? below(3) : below(20);
    const int64_t axis = below(wf_max(old.shape.rank, 1)), rank = below(WEFT_MAX_RANK + 1);
    const weft_dtype dtype = (weft_dtype)(1 + below(WEFT_BOOL));
    for (operand *o = m->operands; o < m->operands + m->count; o++) {
        if (o != chosen && !everywhere)
            continue;
        if (what == 0 && o->dtype == old.dtype)
            o->dtype = dtype;
        for (int64_t i = 0; what == 1 && o->shape.rank == old.shape.rank && i < WEFT_MAX_RANK; i++)
            o->shape.dims[i] = i < old.shape.rank ? o->shape.dims[i] : 1;
        if (what == 1 && o->shape.rank == old.shape.rank)
            o->shape.rank = rank;
        for (int64_t i = 0; what > 1 && i < o->shape.rank; i++)
            if (everywhere ? o->shape.dims[i] == old.shape.dims[axis] : i == axis)
                o->shape.dims[i] = length;
    }
}

static void change_operand(mutant *m) {
    operand *chosen = &m->operands[below(m->count)];
    const int64_t what = below(8);
    if (what == 0 || !chosen->dtype)
        *chosen = m->operands[below(m->count)];
    else if (what == 1)
        chosen->kind = (leaf_kind)below(KINDS);
    else if (what == 2)
        chosen->is_wild = true;
    else if (what == 3 && m->op->max_inputs == WEFT_UNLIMITED)
        m->count = 1 + (int)below(wf_min(m->count + 2, MOST_INPUTS));
    else
        change_layout(m, chosen);
}

static mutant copy_of(const wf_node *node) {
    mutant m = {node->op, .count = (int)wf_min(node->input_count, MOST_INPUTS)};
    ck_assert_uint_le(wf_attribute_bytes(node->op), sizeof m.attributes);
    memcpy(m.attributes, node->attributes, wf_attribute_bytes(node->op));
    for (int i = 0; i < m.count; i++) {
        const weft_value *input = node->inputs[i];
        if (!input)
            continue;
        operand *o = &m.operands[i];
        *o = (operand){weft_value_role(input) ? VARIABLE : INPUT, wf_dtype_of(input),
                       *wf_shape_of(input)};
        for (int64_t axis = 0; axis < o->shape.rank; axis++)
            o->shape.dims[axis] = o->shape.dims[axis] == WEFT_ANY ? 2 : o->shape.dims[axis];
        if (input->node->op == &wf_constant_op) {
            o->kind = CONSTANT;
            o->elements = input->node->leaf->initializer.tensor;
        }
    }
    return m;
}

static void print_mutant(const mutant *m) {
    (void)fprintf(stderr, "trying %s:", m->op->name);
    for (const operand *o = m->operands; o < m->operands + m->count; o++)
        (void)fprintf(stderr, " %c%s:%s%s", "-iocv"[o->kind], o -> is_wild ? "!" : "",
                      o->kind ? weft_dtype_name(o->dtype) : "", WF_SHAPE_TEXT(&o->shape));
    for (const weft_attribute *field = m->op->attributes; field && field->name; field++) {
        const int64_t *word = &m->attributes[field->offset / sizeof *word];
        double real;
        memcpy(&real, word, sizeof real);
        (void)fprintf(stderr, " %s=%g", field->name,
                      field->type == WEFT_ATTRIBUTE_FLOAT ? real : (double)*word);
        for (int64_t i = 1; field->type == WEFT_ATTRIBUTE_INTS && i <= *word; i++)
            (void)fprintf(stderr, "%c%" PRId64, i == 1 ? ':' : ',', word[i]);
    }
    (void)fputc('\n', stderr);
}

static weft_tensor elements_of(const operand *o) {
    if (o->elements && !o->is_wild && o->elements->dtype == o->dtype &&
        wf_shapes_equal(&o->elements->shape, &o->shape))
        return *o->elements;
    const weft_tensor tensor = test_random(o->dtype, o->shape, 0, 2, draws);
    for (int64_t i = 0; o->is_wild && i < wf_count(&o->shape); i++) {
        if (wf_is_float(o->dtype))
            wf_store_double(tensor.data, o->dtype, i, another_real());
        else
            wf_store_integer(tensor.data, o->dtype, i, another_integer(0));
    }
    return tensor;
}

static weft_value *add_operand(weft_graph *g, const operand *o, int index, test_feed **feeds) {
    if (o->kind == ABSENT_LEAF || wf_count(&o->shape) > MOST_BYTES / 32)
        return NULL;
    const weft_tensor elements = elements_of(o);
    const char name[] = {(char)('A' + index), '\0'};
    if (o->kind == CONSTANT)
        return weft_constant(g, elements);
    if (o->kind == VARIABLE)
        return weft_variable(g, name, WEFT_BUFFER, o->dtype, o->shape,
                             (weft_initializer){WEFT_INIT_COPY, .tensor = &elements});
    weft_shape shape = o->shape;
    for (int64_t axis = 0; o->kind == OPEN_INPUT && axis < shape.rank; axis++)
        shape.dims[axis] = below(2) ? WEFT_ANY : shape.dims[axis];
    weft_value *input = weft_input(g, name, o->dtype, shape);
    *(*feeds)++ = (test_feed){input, elements};
    return input;
}

/* Sets `results` to the node's outputs and perhaps its gradients, and returns how many. */
static size_t build(weft_graph *g, const mutant *m, test_feed *feeds, weft_value **results) {
    weft_value *inputs[MOST_INPUTS], *sources[MOST_INPUTS], *outputs[WF_MAX_OUTPUTS];
    size_t count = 0, source_count = 0;
    for (int i = 0; i < m->count; i++) {
        inputs[i] = add_operand(g, &m->operands[i], i, &feeds);
        if (inputs[i] && wf_is_float(wf_dtype_of(inputs[i])) && below(4))
            sources[source_count++] = inputs[i];
    }
    wf_apply(g, m->op, (weft_values){inputs, (size_t)m->count}, m->attributes, outputs);
    for (int i = 0; i < m->op->output_count; i++)
        if (outputs[i])
            results[count++] = outputs[i];
    if (count == 0 || below(2))
        return count;
    weft_value *target = results[below((int64_t)count)];
    if (!wf_is_float(wf_dtype_of(target)))
        return count;
    weft_gradients_from(g, WEFT_VALUES(target), WEFT_VALUES(target),
                        (weft_values){sources, source_count}, results + count);
    return count + source_count;
}

static void *allocate_little(void *context, size_t bytes, size_t alignment) {
    (void)context;
    return bytes <= MOST_BYTES ? wf_allocate_from_system(NULL, bytes, alignment) : NULL;
}

static void try_mutant(const mutant *m) {
    const weft_allocator little = {sizeof little, NULL, allocate_little, wf_release_to_system};
    weft_graph *g = weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), &little});
    test_feed feeds[MOST_INPUTS + 1] = {0};
    weft_value *results[WF_MAX_OUTPUTS + MOST_INPUTS];
    const size_t count = build(g, m, feeds, results);
    if (weft_graph_status(g) == WEFT_OK) {
        weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
        options.threads = 1;
        weft_executor *executor = test_executor(g, &options);
        weft_plan_options guarded = WEFT_PLAN_DEFAULTS;
        guarded.guard_buffers = 1;
        weft_plan *plan = weft_compile(executor, below(3) ? WEFT_TRAIN : WEFT_INFER,
                                       (weft_values){results, count}, &guarded);
        if (plan && test_run(plan, feeds))
            ck_assert_msg(!strstr(weft_last_error(), "the op wrote"), "%s", weft_last_error());
        weft_executor_free(executor);
    }
    weft_graph_free(g);
}

static void mutate_node(const wf_node *node) {
    const char *asked = getenv("WEFT_TEST_MUTATIONS");
    long copies = asked ? strtol(asked, NULL, 10) : USUAL_MUTATIONS;
    if (wf_is_elementwise(node)) /* these are in most rows, and share one infer_shape */
        copies = below(8) ? 0 : copies;
    for (long copy = 0; copy < copies; copy++) {
        mutant m = copy_of(node);
        for (int64_t changes = 1 + below(2) * below(3); changes > 0; changes--) {
            if (wf_attribute_bytes(m.op) && below(2))
                change_attribute(&m);
            else if (m.count)
                change_operand(&m);
        }
        if (asked)
            print_mutant(&m);
        try_mutant(&m);
    }
}

/* The first node of each op, among the user's and those that the plan made of them. */
static void mutate_graphs(const weft_graph *graph, weft_plan *plan) {
    const weft_graph *graphs[] = {graph, plan->current->graph};
    const weft_op *seen[256];
    size_t seen_count = 0;
    for (size_t g = 0; g < WF_LENGTH(graphs); g++) {
        for (size_t i = 0; i < graphs[g]->nodes.count && seen_count < WF_LENGTH(seen); i++) {
            const wf_node *node = graphs[g]->nodes.items[i];
            bool skipped = node->leaf || !wf_stored_op_of(node->op).name;
            for (size_t k = 0; k < seen_count; k++)
                skipped = skipped || seen[k] == node->op;
            if (!skipped) {
                seen[seen_count++] = node->op;
                mutate_node(node);
            }
        }
    }
}

static void mutate_row(int index) {
    if (!test_device_is_cpu())
        return;
    const op_row *entry = op_row_at((size_t)index);
    key = wf_hash_text(0, entry->name);
    draws = 0;
    weft_dtype dtype = WEFT_F32;
    while (!op_row_has_dtype(entry->row, dtype))
        dtype++;
    const op_problem problem = op_make_problem(entry->row, dtype);
    const op_variant variant = {.inspect = mutate_graphs, .order = problem.order};
    op_results unused;
    ASSERT_OK(op_run_trial(&problem, &variant, &unused));
}

__attribute__((constructor)) static void register_rows(void) {
    op_register_row_tests(__FILE__, mutate_row);
}
