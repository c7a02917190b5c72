/* The norm workloads. A step is forward, then dx, dscale and dbias from a given dy. */
#include <stdlib.h>
#include <string.h>

#include "workload.h"

static weft_status step(workload *w, int64_t index) {
    (void)index;
    return weft_run(w->plan);
}

static void set_up(workload *w, int64_t rows, int64_t width) {
    const weft_shape shape = WEFT_SHAPE(rows, width);
    weft_value *x = weft_input(w->g, "x", WEFT_F32, shape);
    weft_value *dy = weft_input(w->g, "dy", WEFT_F32, shape);
    weft_value *y = weft_nn_layer_norm(w->g, "norm", x, NULL), *grads[3];
    weft_gradients_from(
        w->g, WEFT_VALUES(y), WEFT_VALUES(dy),
        WEFT_VALUES(x, weft_find(w->g, "norm.weight"), weft_find(w->g, "norm.bias")), grads);
    weft_plan *plan = weft_compile(w->executor, WEFT_TRAIN,
                                   WEFT_VALUES(y, grads[0], grads[1], grads[2]), &w->plan_options);
    if (plan && !weft_feed(plan, x, random_tensor(w, WEFT_F32, shape, 0)) &&
        !weft_feed(plan, dy, random_tensor(w, WEFT_F32, shape, 0)))
        w->plan = plan;
    w->step = step;
}

bool set_up_norm(workload *w, const char *name) {
    static const char prefix[] = "layernorm-";
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return false;
    char *end;
    const int64_t rows = strtoll(name + strlen(prefix), &end, 10);
    const int64_t width = *end == 'x' ? strtoll(end + 1, &end, 10) : 0;
    if (*end || rows < 1 || width < 1)
        return false;
    set_up(w, rows, width);
    return true;
}
