/* One run on an empty cache. tests/ops/attention/test_kv_cache.c covers what is kept between runs.
 */
#include "support/op_case.h"

enum { AXIS, CAPACITY };

static weft_value *build_cache(op_build *b) {
    return weft_kv_cache(b->graph, b->in[0], b->row->ints[AXIS], b->row->ints[CAPACITY], b->in[1]);
}

static void cache_reference(op_reference *r) {
    const op_array *x = &r->in[0];
    const int64_t axis = (r->row->ints[AXIS] + x->shape.rank) % x->shape.rank;
    const int64_t rows = x->shape.dims[axis], capacity = r->row->ints[CAPACITY];
    int64_t inner = 1;
    for (int64_t later = axis + 1; later < x->shape.rank; later++)
        inner *= x->shape.dims[later];
    weft_shape shape = x->shape;
    shape.dims[axis] = capacity;
    double *cache = op_output(r, 0, shape);
    for (int64_t i = 0; i < x->count; i++) {
        const int64_t row = (int64_t)r->in[1].data[0] + i / inner % rows;
        cache[(i / inner / rows * capacity + row) * inner + i % inner] = x->data[i];
    }
}

#define STORED .dtypes = OP_ALL_TYPES, .flags = OP_NO_GRADIENT | OP_EXACT, .mode = WEFT_INFER

static const op_case rows[] = {
    {"sequence_first",
     build_cache,
     cache_reference,
     {{DIMS(2, 3, 2, 5)}, {NO_DIMS, .dtype = WEFT_I64, ELEMENTS(2)}},
     .ints = {-3, 7},
     STORED},
    {"last_row",
     build_cache,
     cache_reference,
     {{DIMS(2, 3, 1, 4)}, {DIMS(1), .dtype = WEFT_I32, ELEMENTS(5)}},
     .ints = {2, 6},
     STORED},
    {"no_rows",
     build_cache,
     cache_reference,
     {{DIMS(2, 0)}, {NO_DIMS, .dtype = WEFT_I64, ELEMENTS(3)}},
     .ints = {1, 3},
     STORED},
};
OP_CASES(kv_cache, rows)
