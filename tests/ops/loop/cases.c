#include "graph/loops/gates.h"
#include "support/op_case.h"

/* h = tanh(w h + x[t]) for x [steps, width] and w [width], from the first h. It gives every h and
 * the last. ints: whether it is reversed, and how many trips a condition allows, or 0. */
static weft_value *build_scan(op_build *b) {
    weft_graph *g = b->graph;
    weft_loop_options options = WEFT_LOOP_DEFAULTS;
    options.reverse = b->row->ints[0];
    weft_loop *loop = weft_loop_begin(g, &options);
    weft_value *h = weft_loop_carry(loop, b->in[2]), *x = weft_loop_slice(loop, b->in[0], 0);
    weft_value *next = weft_tanh(g, weft_add(g, weft_mul(g, b->in[1], h), x));
    weft_loop_next(loop, h, next);
    if (b->row->ints[1]) {
        weft_value *trip = weft_loop_carry(loop, weft_scalar(g, WEFT_I32, 0));
        weft_loop_next(loop, trip, weft_add_scalar(g, trip, 1));
        weft_loop_while(loop,
                        weft_less(g, trip, weft_scalar(g, WEFT_I32, (double)b->row->ints[1])));
    }
    weft_loop_end(loop);
    b->out[1] = weft_loop_final(loop, h);
    return weft_loop_stacked(loop, next, 0);
}

static void scan_reference(op_reference *r) {
    const int64_t steps = r->in[0].shape.dims[0], width = r->in[0].shape.dims[1];
    double *all = op_output(r, 0, r->in[0].shape), *h = op_output(r, 1, r->in[2].shape);
    memcpy(h, r->in[2].data, (size_t)width * sizeof *h);
    for (int64_t trip = 0; trip < (r->row->ints[1] ? r->row->ints[1] : steps); trip++) {
        const int64_t first = (r->row->ints[0] ? steps - 1 - trip : trip) * width;
        for (int64_t i = 0; i < width; i++)
            all[first + i] = h[i] = tanh(r->in[1].data[i] * h[i] + r->in[0].data[first + i]);
    }
}

/* |x| if the condition holds, and otherwise -x. */
static weft_value *build_branch(op_build *b) {
    weft_if *branch = weft_if_begin(b->graph, b->in[1]);
    weft_value *if_true = weft_abs(b->graph, b->in[0]);
    weft_if_else(branch);
    weft_value *if_false = weft_neg(b->graph, b->in[0]);
    weft_if_end(branch);
    return weft_if_result(branch, if_true, if_false);
}

/* The same, settled when the plan is bound. */
static weft_value *build_gated(op_build *b) {
    weft_graph *g = b->graph;
    weft_value *if_true = weft_abs(g, wf_gate(g, b->in[0], b->in[1], true));
    return wf_either(g, b->in[1], if_true, weft_neg(g, wf_gate(g, b->in[0], b->in[1], false)));
}

static void branch_reference(op_reference *r) {
    double *y = op_output(r, 0, r->in[0].shape);
    for (int64_t i = 0; i < r->in[0].count; i++)
        y[i] = r->in[1].data[0] != 0 ? fabs(r->in[0].data[i]) : -r->in[0].data[i];
}

/* The sum of x's rows. */
static weft_value *build_total(op_build *b) {
    weft_loop *loop = weft_loop_begin(b->graph, NULL);
    weft_value *total = weft_loop_carry(loop, b->in[1]);
    weft_loop_next(loop, total, weft_add(b->graph, total, weft_loop_slice(loop, b->in[0], 1)));
    weft_loop_end(loop);
    b->out[1] = weft_loop_trips(loop);
    return weft_loop_final(loop, total);
}

static void total_reference(op_reference *r) {
    const int64_t steps = r->in[0].shape.dims[1];
    double *total = op_output(r, 0, r->in[1].shape);
    for (int64_t i = 0; i < r->in[1].count; i++) {
        total[i] = r->in[1].data[i];
        for (int64_t t = 0; t < steps; t++)
            total[i] += r->in[0].data[i * steps + t];
    }
    *op_output(r, 1, WEFT_SCALAR_SHAPE) = (double)steps;
    r->out[1].dtype = WEFT_I64;
}

static const op_excuse recurrence[] = {
    {"A body is its ops one after another, and their rows answer for the edges.", OP_AT_EVERY_EDGE},
    {0}};

#define SCAN_INPUTS                                                                                \
    {                                                                                              \
        {DIMS(4, 5)}, {DIMS(5), .low = -1, .high = 1}, {                                           \
            DIMS(5)                                                                                \
        }                                                                                          \
    }
#define CONDITION(truth)                                                                           \
    { NO_DIMS, .dtype = WEFT_BOOL, ELEMENTS(truth) }

static const op_case rows[] = {
    {"scan", build_scan, scan_reference, SCAN_INPUTS, .flags = OP_SECOND_DERIVATIVE,
     .excuses = recurrence},
    {"scan_reversed", build_scan, scan_reference, SCAN_INPUTS, .ints = {1},
     .dtypes = OP_TYPE(WEFT_F32), .excuses = recurrence},
    {"while", build_scan, scan_reference, SCAN_INPUTS, .ints = {0, 2}, .dtypes = OP_TYPE(WEFT_F32),
     .flags = OP_SECOND_DERIVATIVE, .excuses = recurrence},
    {"total", build_total, total_reference, {{DIMS(3, 4)}, {DIMS(3)}}, .dtypes = OP_INTEGERS},
    {"if_taken", build_branch, branch_reference, {{DIMS(2, 5)}, CONDITION(1)}, .flags = OP_EXACT},
    {"gated",
     build_gated,
     branch_reference,
     {{DIMS(2, 5)}, CONDITION(0)},
     .dtypes = OP_TYPE(WEFT_F32),
     .flags = OP_EXACT},
    {"if_not_taken",
     build_branch,
     branch_reference,
     {{DIMS(2, 5)}, CONDITION(0)},
     .dtypes = OP_TYPE(WEFT_F32) | OP_INTEGERS,
     .flags = OP_EXACT},
};
OP_CASES(loop, rows)
