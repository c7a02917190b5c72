#include "support/op_case.h"

/* Inputs: query, key, value, mask and position. reals[0] is the scale, and reals[1] the dropout. */
enum { MASK = 3, POSITION };
enum { CAUSAL, LAYOUT };

static weft_value *build_attention(op_build *b) {
    weft_attention_options options = WEFT_ATTENTION_DEFAULTS;
    options.causal = (int32_t)b->row->ints[CAUSAL];
    options.layout = (weft_head_layout)b->row->ints[LAYOUT];
    options.scale = b->row->reals[0];
    options.dropout = b->row->reals[1];
    options.position = b->in[POSITION];
    return weft_attention(b->graph, b->in[0], b->in[1], b->in[2], b->in[MASK], &options);
}

typedef struct heads {
    double *data;
    int64_t batches, count, length, width;
    bool sequence_first;
} heads;

static heads heads_of(double *data, weft_shape shape, int64_t layout) {
    const int64_t *end = shape.dims + shape.rank, outer = shape.rank > 2 ? end[-3] : 1;
    heads all = {data, 1, layout ? end[-2] : outer, layout ? outer : end[-2], end[-1], layout};
    for (int64_t axis = 0; axis < shape.rank - 3; axis++)
        all.batches *= shape.dims[axis];
    return all;
}

/* `head` counts through the batches too. */
static double *row_of(const heads *all, int64_t head, int64_t row) {
    if (!all->sequence_first)
        return all->data + (head * all->length + row) * all->width;
    return all->data +
           ((head / all->count * all->length + row) * all->count + head % all->count) * all->width;
}

static double mask_at(const op_reference *r, const heads *q, int64_t keys, int64_t index) {
    if (!r->in[MASK].data)
        return 0;
    weft_shape shape = r->in[0].shape;
    shape.dims[shape.rank - 1] = keys;
    shape.dims[shape.rank - 2] = q->length;
    if (shape.rank > 2)
        shape.dims[shape.rank - 3] = q->count;
    const double mask = op_broadcast_at(&r->in[MASK], shape, index);
    return r->in[MASK].dtype == WEFT_BOOL ? log(mask) : mask;
}

static double dot(const double *a, const double *b, int64_t length) {
    double sum = 0;
    for (int64_t i = 0; i < length; i++)
        sum += a[i] * b[i];
    return sum;
}

static void attention_reference(op_reference *r) {
    const int64_t layout = r->row->ints[LAYOUT];
    const heads q = heads_of(r->in[0].data, r->in[0].shape, layout);
    const heads k = heads_of(r->in[1].data, r->in[1].shape, layout);
    const heads v = heads_of(r->in[2].data, r->in[2].shape, layout);
    weft_shape shape = r->in[0].shape;
    shape.dims[shape.rank - 1] = v.width;
    const heads y = heads_of(op_output(r, 0, shape), shape, layout);
    const double scale = r->row->reals[0] != 0 ? r->row->reals[0] : 1 / sqrt((double)q.width);
    const int64_t position = r->in[POSITION].data ? (int64_t)r->in[POSITION].data[0] : 0;
    const int64_t filled = r->in[POSITION].data ? position + q.length : k.length;
    double *scores = test_allocate((size_t)k.length, sizeof *scores);
    for (int64_t row = 0; row < q.batches * q.count * q.length; row++) {
        const int64_t head = row / q.length, i = row % q.length;
        const int64_t key_head = head / (q.count / k.count);
        const double *query = row_of(&q, head, i);
        double *result = row_of(&y, head, i), total = 0, largest = -INFINITY;
        const int64_t seen =
            r->row->ints[CAUSAL] && position + i < filled ? position + i + 1 : filled;
        for (int64_t j = 0; j < seen; j++) {
            const double mask = mask_at(r, &q, k.length, row * k.length + j);
            scores[j] = mask == -INFINITY
                            ? mask
                            : scale * dot(query, row_of(&k, key_head, j), q.width) + mask;
            largest = fmax(largest, scores[j]);
        }
        for (int64_t j = 0; j < seen; j++) {
            if (scores[j] == -INFINITY)
                continue;
            const double weight = exp(scores[j] - largest), *value = row_of(&v, key_head, j);
            total += weight;
            for (int64_t d = 0; d < v.width; d++)
                result[d] += weight * value[d];
        }
        for (int64_t d = 0; d < v.width && total != 0; d++)
            result[d] /= total;
    }
}

static const op_excuse attention_excuses[] = {
    OP_PRODUCT_EXCUSES,
    {"A score of -infinity hides a key only if it comes from the mask, not from an infinite query.",
     OP_AT_INFINITIES, .inputs = OP_INPUT(0)},
    {"Nor does an infinite key hide itself.", OP_AT_INFINITIES, .inputs = OP_INPUT(1)},
    {"A score's gradient is p (dy . v - dy . y). Where one key takes all of the weight, that "
     "cancels down to the rounding of y.",
     OP_AT_TAILS | OP_AT_HUGE | OP_AT_LARGEST, OP_FIRST_DERIVATIVES},
    {0}};

#define ATTENTION build_attention, .excuses = attention_excuses, .reference = attention_reference
#define TWICE .flags = OP_SECOND_DERIVATIVE
#define AT(position) NO_DIMS, .dtype = WEFT_I64, ELEMENTS(position)
#define QKV(...)                                                                                   \
    {DIMS(__VA_ARGS__)}, {DIMS(__VA_ARGS__)}, {                                                    \
        DIMS(__VA_ARGS__)                                                                          \
    }

static const op_case attention_rows[] = {
    {"one_head", ATTENTION, {{DIMS(5, 4)}, {DIMS(7, 4)}, {DIMS(7, 3)}}, TWICE},
    {"causal", ATTENTION, {QKV(2, 2, 6, 5)}, .ints = {1}, .reals = {0.3}, TWICE},
    {"causal_with_more_keys", ATTENTION, {{DIMS(3, 4)}, {DIMS(7, 4)}, {DIMS(7, 3)}}, .ints = {1}},
    {"causal_with_fewer_keys", ATTENTION, {{DIMS(7, 4)}, {DIMS(3, 4)}, {DIMS(3, 3)}}, .ints = {1}},
    {"sequence_first", ATTENTION, {QKV(2, 35, 2, 16)}, .ints = {1, WEFT_SEQUENCE_FIRST}},
    {"grouped",
     ATTENTION,
     {{DIMS(2, 4, 3, 5)}, {DIMS(2, 2, 6, 5)}, {DIMS(2, 2, 6, 3)}},
     .reals = {-0.5},
     TWICE},
    {"two_batch_axes", ATTENTION, {QKV(2, 3, 1, 4, 3), {DIMS(2, 1, 1, 1, 4)}}},
    {"bool_mask",
     ATTENTION,
     {QKV(2, 2, 19, 3), {DIMS(2, 1, 1, 19), .dtype = WEFT_BOOL}},
     .ints = {1}},
    {"blind_rows",
     ATTENTION,
     {QKV(2, 3, 4), {DIMS(3, 1), .dtype = WEFT_BOOL, ELEMENTS(1, 0, 1)}},
     TWICE},
    {"additive_mask", ATTENTION, {QKV(2, 3, 5, 4), {DIMS(3, 5, 5)}}, .ints = {1}, TWICE},
    {"many_blocks",
     ATTENTION,
     {{DIMS(98, 2)}, {DIMS(290, 2)}, {DIMS(290, 3)}, ABSENT, {AT(180)}},
     .ints = {1},
     .dtypes = OP_TYPE(WEFT_F32)},
    {"decoding",
     ATTENTION,
     {{DIMS(2, 1, 18)}, {DIMS(1, 300, 18)}, {DIMS(1, 300, 18)}, {DIMS(300)}, {AT(270)}}},
    {"cache",
     ATTENTION,
     {{DIMS(2, 3, 4)}, {DIMS(2, 9, 4)}, {DIMS(2, 9, 4)}, ABSENT, {AT(4)}},
     .ints = {1},
     TWICE},
    {"very_wide_values", ATTENTION, {{DIMS(2, 2)}, {DIMS(2, 2)}, {DIMS(2, 1000)}}},
    {"dropout_in_inference", ATTENTION, {QKV(2, 5, 4)}, .reals = {0, 0.5}, .mode = WEFT_INFER},
    {"no_keys", ATTENTION, {{DIMS(2, 5, 4)}, {DIMS(2, 0, 4)}, {DIMS(2, 0, 3)}}},
    {"no_queries", ATTENTION, {{DIMS(2, 0, 4)}, {DIMS(2, 5, 4)}, {DIMS(2, 5, 3)}}},
    {"empty_batch", ATTENTION, {QKV(0, 2, 3, 4)}},
};
OP_CASES(attention, attention_rows)

/* Inputs: x and position. reals[0] is the base, unless `params` has frequencies. */
enum { INTERLEAVED, PAIRS = LAYOUT + 1 };

static weft_value *build_rotary(op_build *b) {
    weft_rotary_options options = WEFT_ROTARY_DEFAULTS;
    options.interleaved = (int32_t)b->row->ints[INTERLEAVED];
    options.layout = (weft_head_layout)b->row->ints[LAYOUT];
    options.pairs = b->row->ints[PAIRS];
    options.base = b->row->reals[0];
    options.frequencies = b->row->params;
    options.position = b->in[1];
    return weft_rotary(b->graph, b->in[0], &options);
}

static void rotary_reference(op_reference *r) {
    const int64_t *ints = r->row->ints;
    const double *frequencies = r->row->params;
    const heads x = heads_of(r->in[0].data, r->in[0].shape, ints[LAYOUT]);
    const heads y = heads_of(op_output(r, 0, r->in[0].shape), r->in[0].shape, ints[LAYOUT]);
    const int64_t pairs = ints[PAIRS] ? ints[PAIRS] : x.width / 2;
    for (int64_t row = 0; row < x.batches * x.count * x.length; row++) {
        const double *from = row_of(&x, row / x.length, row % x.length);
        double *to = row_of(&y, row / x.length, row % x.length);
        memcpy(to, from, (size_t)x.width * sizeof *to);
        for (int64_t i = 0; i < pairs; i++) {
            const double frequency =
                frequencies ? frequencies[i] : pow(r->row->reals[0], -(double)i / (double)pairs);
            const double t =
                ((double)(row % x.length) + (r->in[1].data ? r->in[1].data[0] : 0)) * frequency;
            const int64_t a = ints[INTERLEAVED] ? 2 * i : i,
                          b = a + (ints[INTERLEAVED] ? 1 : pairs);
            to[a] = from[a] * cos(t) - from[b] * sin(t);
            to[b] = from[a] * sin(t) + from[b] * cos(t);
        }
    }
}

#define ROTARY build_rotary, rotary_reference

static const double given_frequencies[] = {0.25, 2};

static const op_case rotary_rows[] = {
    {"rotary", ROTARY, {{DIMS(2, 2, 3, 38)}}, .reals = {10000}, TWICE},
    {"rotary_interleaved", ROTARY, {{DIMS(4, 22)}, {AT(3000)}}, .ints = {1}, .reals = {500}, TWICE},
    {"rotary_of_part",
     ROTARY,
     {{DIMS(2, 3, 2, 7)}, {AT(5)}},
     .ints = {0, WEFT_SEQUENCE_FIRST, 2},
     .params = given_frequencies},
    {"rotary_of_nothing", ROTARY, {{DIMS(2, 0, 4)}}, .reals = {10000}},
};
OP_CASES(attention, rotary_rows)
