/* The derivatives of a 12-64-64-6 tanh network at one point, named [hand-]KIND[-f64]. The kind is
 * jacobian or hessian, and hand- takes the code of by_hand_derivatives.c in place of a plan. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "by_hand_derivatives.h"
#include "workload.h"

/* One call is too short for the clock. */
enum { CALLS_A_STEP = 100 };

static weft_value *network(weft_graph *g, weft_value *x) {
    weft_value *h = weft_tanh(g, weft_nn_linear(g, "a", x, WIDTH, NULL));
    weft_value *k = weft_tanh(g, weft_nn_linear(g, "b", h, WIDTH, NULL));
    return weft_nn_linear(g, "c", k, OUTPUTS, NULL);
}

/* Each call feeds a point, runs, and fetches the derivatives into targets[0]. */
static weft_status plan_step(workload *w, int64_t index) {
    (void)index;
    for (int call = 0; call < CALLS_A_STEP; call++)
        if (weft_feed(w->plan, w->input, w->inputs[call % BATCHES]) || weft_run(w->plan) ||
            weft_fetch(w->plan, w->result, w->targets[0]))
            return weft_last_status();
    return WEFT_OK;
}

/* ---- The baseline ---- */

static const hand_derivatives *by_hand;

/* The same calls, into targets[1]. */
static weft_status hand_step(workload *w, int64_t index) {
    (void)index;
    const bool is_hessian = w->targets[1].shape.rank == 3;
    for (int call = 0; call < CALLS_A_STEP; call++)
        by_hand->derive(w->inputs[call % BATCHES].data, is_hessian, w->targets[1].data);
    return WEFT_OK;
}

/* NULL after a failure. */
static const double *read_weight(workload *w, const char *name) {
    const weft_value *variable = weft_find(w->g, name);
    const weft_shape shape = weft_value_shape(variable);
    const weft_tensor own = random_tensor(w, weft_value_dtype(variable), shape, 0);
    const weft_tensor wide = random_tensor(w, WEFT_F64, shape, 0);
    return weft_read_variable(w->executor, variable, own) || weft_tensor_copy(wide, own)
               ? NULL
               : wide.data;
}

static double element_of(weft_tensor tensor, int64_t index) {
    return tensor.dtype == WEFT_F64 ? ((double *)tensor.data)[index]
                                    : ((float *)tensor.data)[index];
}

/* Takes the plan's weights, and exits unless the two then end a step with the same result. */
static void set_up_by_hand(workload *w) {
    const bool is_f64 = w->targets[0].dtype == WEFT_F64;
    const hand_weights weights = {read_weight(w, "a.weight"), read_weight(w, "a.bias"),
                                  read_weight(w, "b.weight"), read_weight(w, "b.bias"),
                                  read_weight(w, "c.weight")};
    w->targets[1] = random_tensor(w, w->targets[0].dtype, w->targets[0].shape, 0);
    if (!(weights.A && weights.a && weights.B && weights.b && weights.C && w->targets[1].data) ||
        plan_step(w, 0)) {
        w->plan = NULL;
        return;
    }
    by_hand = is_f64 ? &hand_derivatives_f64 : &hand_derivatives_f32;
    by_hand->load(&weights);
    w->step = hand_step;
    (void)hand_step(w, 0);
    for (int64_t i = 0; i < weft_shape_count(w->targets[0].shape); i++) {
        const double from_weft = element_of(w->targets[0], i),
                     derived = element_of(w->targets[1], i);
        if (!(fabs(derived - from_weft) < (is_f64 ? 1e-14 : 1e-6))) {
            (void)fprintf(stderr, "the code gives %g, but Weft gives %g\n", derived, from_weft);
            exit(1);
        }
    }
}

/* ---- Names ---- */

static bool skip(const char **text, const char *word) {
    const bool is_there = strncmp(*text, word, strlen(word)) == 0;
    *text += is_there ? strlen(word) : 0;
    return is_there;
}

bool set_up_derivatives(workload *w, const char *name) {
    const bool is_by_hand = skip(&name, "hand-"), is_hessian = skip(&name, "hessian");
    if (!is_hessian && !skip(&name, "jacobian"))
        return false;
    const weft_dtype dtype = skip(&name, "-f64") ? WEFT_F64 : WEFT_F32;
    if (*name)
        return false;
    w->input = weft_input(w->g, "x", dtype, WEFT_SHAPE(INPUTS));
    w->result =
        (is_hessian ? weft_hessian : weft_jacobian)(w->g, network(w->g, w->input), w->input);
    for (int i = 0; i < BATCHES; i++)
        w->inputs[i] = random_tensor(w, dtype, WEFT_SHAPE(INPUTS), 0);
    w->targets[0] = random_tensor(w, dtype, weft_value_shape(w->result), 0);
    w->plan = weft_compile(w->executor, WEFT_INFER, WEFT_VALUES(w->result), &w->plan_options);
    w->step = plan_step;
    if (is_by_hand && w->plan)
        set_up_by_hand(w);
    return true;
}
