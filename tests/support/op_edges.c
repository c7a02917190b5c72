/* Moves a row's inputs to each edge in turn. support/op_edge_check.c judges what comes of it. */
#include "support/op_trial.h"

#include <stdio.h>

#include "base/tensor.h"

typedef struct range {
    double smallest, largest; /* of the type */
    double top;               /* the largest magnitude among the input's finite elements */
} range;

typedef struct edge {
    unsigned kind; /* an op_edge */
    const char *name;
    /* What element i becomes. */
    double (*move)(double x, int64_t i, const range *r);
    bool is_negative; /* so not for an input that the row keeps from being negative */
} edge;

#define MOVE(name, expression)                                                                     \
    static double name(double x, int64_t i, const range *r) {                                      \
        (void)x, (void)i, (void)r;                                                                 \
        return (expression);                                                                       \
    }

/* clang-format off */
MOVE(all_zero, 0)
MOVE(some_zero, i % 4 == 0 ? 0 : x)
MOVE(some_infinite, i % 11 == 0 ? INFINITY : x)
MOVE(some_minus_infinite, i % 11 == 0 ? -INFINITY : x)
MOVE(squares_underflow, x / r->top * sqrt(r->smallest) / 64)
MOVE(near_smallest, x / r->top * r->smallest * 0x1p14)
MOVE(squares_overflow, x / r->top * sqrt(r->largest) * 32)
MOVE(near_largest, x / r->top * r->largest * 0.75)
MOVE(upper_tail, x + 18)
MOVE(lower_tail, x - 18)
/* clang-format on */

static const edge edges[] = {
    {OP_AT_ZEROS, "all zeros", all_zero},
    {OP_AT_ZEROS, "some zeros", some_zero},
    {OP_AT_INFINITIES, "some infinities", some_infinite},
    {OP_AT_INFINITIES, "some negative infinities", some_minus_infinite, true},
    {OP_AT_TINY, "numbers whose squares underflow", squares_underflow},
    {OP_AT_TINY, "numbers near the smallest", near_smallest},
    {OP_AT_HUGE, "numbers whose squares overflow", squares_overflow},
    {OP_AT_LARGEST, "numbers near the largest", near_largest},
    {OP_AT_TAILS, "numbers raised by 18", upper_tail},
    {OP_AT_TAILS, "numbers lowered by 18", lower_tail, true},
};

static void move_input(op_array *array, const edge *e) {
    /* The reference needs room beyond the edge, so f64 goes only as far as f32. */
    const weft_dtype limiting = array->dtype == WEFT_F64 ? WEFT_F32 : array->dtype;
    range r = {op_smallest(limiting), op_largest(limiting), 0};
    bool has_negatives = false;
    for (int64_t i = 0; i < array->count; i++) {
        r.top = fmax(r.top, isfinite(array->data[i]) ? fabs(array->data[i]) : 0);
        has_negatives = has_negatives || array->data[i] < 0;
    }
    if (r.top == 0 || (e->is_negative && !has_negatives))
        return;
    for (int64_t i = 0; i < array->count; i++) {
        const double moved = op_round(array->dtype, e->move(array->data[i], i, &r));
        /* Subnormal numbers count as zero on the CPU, and not on a GPU. */
        array->data[i] = fabs(moved) < op_smallest(array->dtype) ? 0 : moved;
    }
}

/* The highest derivative that the row answers for at an edge, or -1 if not even for its values. */
static int order_at(const op_problem *problem, unsigned kind, unsigned inputs) {
    int order = problem->order;
    for (const op_excuse *e = problem->reference.row->excuses; e && e->edges; e++) {
        if (!e->reason || !*e->reason)
            op_fail("an excuse from the edge sweeps has no reason");
        const bool has_dtype = !e->dtypes || e->dtypes & OP_TYPE(problem->reference.dtype);
        if (e->edges & kind && has_dtype && (inputs & e->inputs) == e->inputs &&
            (int)e->from <= order)
            order = (int)e->from - 1;
    }
    return order;
}

/* Bit i of `inputs` says that input i moves. */
static void try_edge(const op_problem *ordinary, const edge *e, unsigned inputs,
                     const char *which) {
    op_problem problem = *ordinary;
    problem.order = order_at(ordinary, e->kind, inputs);
    if (problem.order < 0)
        return;
    op_reference *r = &problem.reference;
    *r = op_fork_reference(r);
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        if (inputs >> i & 1)
            move_input(&r->in[i], e);
    char name[96];
    (void)snprintf(name, sizeof name, "%s in %s", e->name, which);
    op_check_edge(&problem, name, e->kind);
}

void op_sweep_edges(const op_problem *ordinary, unsigned kinds, bool each_input) {
    const op_reference *r = &ordinary->reference;
    unsigned floats = 0;
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        if (r->in[i].count > 0 && wf_is_float(r->in[i].dtype))
            floats |= 1U << i;
    for (const edge *e = edges; floats && e < edges + WF_LENGTH(edges); e++) {
        if (!(e->kind & kinds))
            continue;
        try_edge(ordinary, e, floats, "every input");
        for (int i = 0; each_input && i < OP_MAX_INPUTS; i++) {
            char which[16];
            (void)snprintf(which, sizeof which, "input %d", i);
            if (floats >> i & 1 && floats != 1U << i)
                try_edge(ordinary, e, 1U << i, which);
        }
    }
}
