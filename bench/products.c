/* The matrix products, named product-LAYOUT-MxNxK[-f64]: c[M, N] = a[M, K] b[K, N]. LAYOUT is two
 * letters, for a and for b: n if the operand is stored as written, and t if it is stored
 * transposed. Both operands are inputs, so nothing is packed ahead of the timed step. */
#include <stdlib.h>
#include <string.h>

#include "workload.h"

typedef struct request {
    bool a_transposed, b_transposed;
    int64_t m, n, k;
    weft_dtype dtype;
} request;

/* Reads a positive length that follows `separator`, and moves the text past it. */
static bool parse_length(const char **text, char separator, int64_t *length) {
    char *end = NULL;
    if (**text != separator)
        return false;
    *length = strtoll(*text + 1, &end, 10);
    *text = end;
    return *length > 0;
}

static bool parse(const char *name, request *r) {
    static const char prefix[] = "product-";
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return false;
    const char *layout = name + strlen(prefix);
    if (strspn(layout, "nt") != 2)
        return false;
    const char *rest = layout + 2;
    r->a_transposed = layout[0] == 't';
    r->b_transposed = layout[1] == 't';
    if (!parse_length(&rest, '-', &r->m) || !parse_length(&rest, 'x', &r->n) ||
        !parse_length(&rest, 'x', &r->k))
        return false;
    r->dtype = *rest ? WEFT_F64 : WEFT_F32;
    return !*rest || strcmp(rest, "-f64") == 0;
}

static weft_shape stored_shape(int64_t rows, int64_t columns, bool transposed) {
    return transposed ? WEFT_SHAPE(columns, rows) : WEFT_SHAPE(rows, columns);
}

static weft_status step(workload *w, int64_t index) {
    (void)index;
    return weft_run(w->plan);
}

bool set_up_product(workload *w, const char *name) {
    request r;
    if (!parse(name, &r))
        return false;
    const weft_shape a_shape = stored_shape(r.m, r.k, r.a_transposed);
    const weft_shape b_shape = stored_shape(r.k, r.n, r.b_transposed);
    weft_value *a = weft_input(w->g, "a", r.dtype, a_shape);
    weft_value *b = weft_input(w->g, "b", r.dtype, b_shape);
    w->result = weft_matmul(w->g, r.a_transposed ? weft_transpose(w->g, a, 0, 1) : a,
                            r.b_transposed ? weft_transpose(w->g, b, 0, 1) : b);
    weft_plan *plan =
        weft_compile(w->executor, WEFT_INFER, WEFT_VALUES(w->result), &w->plan_options);
    const bool failed = weft_feed(plan, a, random_tensor(w, r.dtype, a_shape, 0)) ||
                        weft_feed(plan, b, random_tensor(w, r.dtype, b_shape, 0));
    w->plan = failed ? NULL : plan;
    w->step = step;
    return true;
}
