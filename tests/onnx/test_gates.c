/* Gates that are wired as the importer never wires them, but as a saved graph may. */
#include "graph/loops/gates.h"
#include "onnx/examples.h"

enum { MOST_VALUES = 64, MOST_OPEN = 2 };

typedef struct wiring {
    weft_graph *g;
    weft_value *variable, *values[MOST_VALUES], *conditions[3];
    uint64_t state;
    int count;
} wiring;

static int below(wiring *w, int limit) {
    w->state = w->state * 6364136223846793005U + 1442695040888963407U;
    return (int)((w->state >> 33) % (uint64_t)limit);
}

/* Mostly one of the newest values. */
static weft_value *any_value(wiring *w) {
    return w->values[w->count - 1 - below(w, below(w, 3) ? 2 : w->count)];
}

static weft_value *any_condition(wiring *w) {
    if (below(w, 12) == 0)
        return weft_less(w->g, any_value(w), w->values[0]);
    weft_value *condition = w->conditions[below(w, 3)];
    return below(w, 8) ? condition : wf_gate(w->g, condition, w->conditions[0], below(w, 2));
}

static void add_values(wiring *w, int count, int depth);

// NOLINTNEXTLINE(misc-no-recursion): bounded by MOST_OPEN
static weft_value *any_loop(wiring *w, int depth) {
    const int outside = w->count;
    weft_loop_options options = WEFT_LOOP_DEFAULTS;
    options.most_trips = 2;
    weft_loop *loop = weft_loop_begin(w->g, &options);
    weft_value *carry = weft_loop_carry(loop, any_value(w));
    w->values[w->count++] = carry;
    add_values(w, 3, depth + 1);
    weft_value *stacked = any_value(w);
    weft_loop_next(loop, carry, any_value(w));
    if (below(w, 3) == 0)
        weft_loop_while(loop, any_condition(w));
    weft_loop_end(loop);
    w->count = outside;
    return below(w, 2) ? weft_loop_final(loop, carry)
                       : weft_sum(w->g, weft_loop_stacked(loop, stacked, 0), NULL);
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static void add_values(wiring *w, int count, int depth) {
    for (int i = 0; i < count; i++) {
        weft_value *a = any_value(w), *b = any_value(w), *condition = any_condition(w), *value;
        const int kind = below(w, depth < MOST_OPEN ? 5 : 4), choice = below(w, 6);
        if (kind == 0)
            value = wf_gate(w->g, a, condition, choice % 2);
        else if (kind == 1)
            value = wf_either(w->g, condition, choice == 0 ? NULL : a, choice == 1 ? NULL : b);
        else
            value = kind < 4 ? weft_mul(w->g, a, b) : any_loop(w, depth);
        w->values[w->count++] = value;
    }
}

/* The plan gives the last value, or its gradient, or assigns it to the variable. */
static weft_status run_wiring(uint64_t seed) {
    weft_graph *g = weft_graph_new();
    wiring w = {g, weft_parameter(g, "w", WEFT_F32, WEFT_SCALAR_SHAPE, weft_init_fill(0.5)),
                .state = seed, .count = 2};
    w.values[0] = weft_input(g, "x", WEFT_F32, WEFT_SCALAR_SHAPE);
    w.values[1] = w.variable;
    w.conditions[0] = weft_input(g, "c", WEFT_BOOL, WEFT_SCALAR_SHAPE);
    w.conditions[1] = weft_scalar(g, WEFT_BOOL, 0);
    w.conditions[2] = weft_scalar(g, WEFT_BOOL, 1);
    add_values(&w, 4, 0);
    weft_value *y = weft_mul(g, w.values[w.count - 1], w.variable);
    if (seed % 3 == 1)
        weft_gradients(g, y, WEFT_VALUES(w.variable), &y);
    if (seed % 3 == 2)
        y = weft_group(g, WEFT_VALUES(weft_assign(g, w.variable, y)));
    ASSERT_OK(weft_graph_status(g));
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(y), NULL);
    const bool is_true = true;
    const float x = 2;
    if (plan) { /* The plan may not need them. */
        (void)weft_feed(plan, w.values[0], WEFT_SCALAR(&x));
        (void)weft_feed(plan, w.conditions[0], WEFT_SCALAR(&is_true));
    }
    const weft_status status = plan ? weft_run(plan) : weft_last_status();
    weft_executor_free(executor);
    weft_graph_free(g);
    return status;
}

TEST(any_wiring_of_gates_runs_or_is_refused) {
    enum { WIRINGS = 300 };
    int ran = 0;
    for (uint64_t seed = 0; seed < WIRINGS; seed++) {
        const weft_status status = run_wiring(seed);
        ck_assert_msg(status == WEFT_OK || status == WEFT_ERROR_ARGUMENT ||
                          status == WEFT_ERROR_SHAPE || status == WEFT_ERROR_UNSUPPORTED,
                      "seed %d: %s", (int)seed, weft_last_error());
        ran += status == WEFT_OK;
    }
    ck_assert(ran > WIRINGS / 4 && ran < WIRINGS);
}
