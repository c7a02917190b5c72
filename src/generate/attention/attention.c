/* Attention, rotary embeddings and the key-value cache as C. Binding has decomposed f64 attention.
 */
#include "ops/attention/attention.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/random_words.h"
#include "generate/layout/dense.h"

/* Axes, counted from the end. */
enum { WIDTH = 1, HEADS = 2, SEQUENCE = 3, MOST_BATCH_AXES = WEFT_MAX_RANK - 3 };

/* With fewer queries to a head of keys, turning the keys would cost more than it saves. */
enum { LEAST_QUERIES_TO_TURN = 4, QUERIES_IN_A_BLOCK = 4 };

static int64_t length_of(const weft_tensor *x, int64_t axis) {
    return x->shape.dims[x->shape.rank - axis];
}

/* The queries, the keys or the values, with dense rows and one stride for all batch axes. */
typedef struct operand {
    weft_tensor tensor;
    int64_t strides[3]; /* an attention_strides */
} operand;

/* False if the batch axes cannot be taken as one. */
static bool find_batch_stride(const weft_tensor *x, int64_t *stride) {
    int64_t later = 1;
    *stride = 0;
    for (int64_t axis = x->shape.rank - SEQUENCE - 1; axis >= 0; axis--) {
        if (later == 1)
            *stride = x->strides[axis];
        if (x->shape.dims[axis] > 1 && x->strides[axis] != later * *stride)
            return false;
        later *= x->shape.dims[axis];
    }
    return true;
}

static operand operand_of(wf_generator *out, const weft_tensor *x) {
    operand result = {*x, {0}};
    const bool has_dense_rows = length_of(x, WIDTH) == 1 || wf_stride_from_end(x, WIDTH) == 1;
    if (!has_dense_rows || !find_batch_stride(x, &result.strides[0])) {
        result.tensor = wf_emit_dense(out, x);
        (void)find_batch_stride(&result.tensor, &result.strides[0]);
    }
    result.strides[1] = wf_stride_from_end(&result.tensor, SEQUENCE);
    result.strides[2] = wf_stride_from_end(&result.tensor, HEADS);
    return result;
}

/* The arguments that the two kernels share. */
typedef struct arguments {
    operand query, key, value;
    const weft_tensor *seen, *added, *position, *state;
    struct {
        int64_t batches, heads, key_heads, queries, keys, pitch, width, value_width;
    } sizes;
    bool causal;
    char mask_layout[512]; /* an attention_mask_layout */
    int64_t dropout[2];    /* an attention_dropout */
    double scale, kept_scale;
} arguments;

#define SIZES(a)                                                                                   \
    WF_LIST_OF((a).sizes.batches, (a).sizes.heads, (a).sizes.key_heads, (a).sizes.queries,         \
               (a).sizes.keys, (a).sizes.pitch, (a).sizes.width, (a).sizes.value_width,            \
               (a).causal)
#define STRIDES(operand) wf_list((operand).strides, WF_LENGTH((operand).strides))

static void describe_mask(arguments *a, const weft_tensor *mask, const weft_shape *query) {
    const weft_tensor *shown = mask ? mask : &(weft_tensor){0};
    const int64_t rank = mask ? query->rank - SEQUENCE : 0;
    int64_t dims[MOST_BATCH_AXES] = {0}, strides[MOST_BATCH_AXES] = {0};
    for (int64_t axis = 0; axis < rank; axis++) {
        dims[axis] = query->dims[axis];
        strides[axis] = wf_stride_from_end(shown, query->rank - axis);
    }
#define FIVE "{%" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 "}"
    (void)snprintf(a->mask_layout, sizeof a->mask_layout,
                   "{%" PRId64 ", " FIVE ", " FIVE ", %" PRId64 ", %" PRId64 ", %" PRId64 "}", rank,
                   dims[0], dims[1], dims[2], dims[3], dims[4], strides[0], strides[1], strides[2],
                   strides[3], strides[4], wf_stride_from_end(shown, 3),
                   wf_stride_from_end(shown, 2), wf_stride_from_end(shown, 1));
    a->seen = mask && mask->dtype == WEFT_BOOL ? mask : NULL;
    a->added = a->seen ? NULL : mask;
}

/* Has the position checked, and gives it as an i64. */
static const weft_tensor *emit_position(wf_generator *out, const weft_tensor *given,
                                        int64_t limit) {
    if (!given)
        return NULL;
    WF_CALL(out, "check_indices", given, 1, limit);
    if (given->dtype == WEFT_I64)
        return given;
    const weft_tensor *wide = wf_workspace(out, WEFT_I64, 1);
    const weft_tensor narrow = weft_tensor_view(given->data, given->dtype, wide->shape, 0);
    wf_emit_copy(out, wide, &narrow);
    return wide;
}

static void prepare(wf_generator *out, const weft_compute_context *context, arguments *a) {
    const wf_attention_attributes *attributes = context->attributes;
    const weft_tensor *const *in = context->inputs;
    const weft_tensor *query = in[WF_ATTENTION_QUERY], *value = in[WF_ATTENTION_VALUE];
    const int64_t queries = length_of(query, SEQUENCE), keys = length_of(value, SEQUENCE);
    const weft_tensor *state = weft_compute_input(context, WF_ATTENTION_RANDOM_STATE);
    const wf_dropout_mask mask = wf_make_dropout_mask(0, state ? attributes->dropout : 0);
    *a = (arguments){.state = state,
                     .sizes = {wf_count_between(&query->shape, 0, query->shape.rank - SEQUENCE),
                               length_of(query, HEADS), wf_max(1, length_of(value, HEADS)), queries,
                               keys, wf_round_up(keys, 8), length_of(query, WIDTH),
                               length_of(value, WIDTH)},
                     .causal = attributes->causal != 0,
                     .dropout = {state ? attributes->stream : 0, mask.last_dropped},
                     .scale = wf_attention_scale(attributes, length_of(query, WIDTH)),
                     .kept_scale = mask.scale};
    a->position =
        emit_position(out, weft_compute_input(context, WF_ATTENTION_POSITION), keys - queries + 1);
    a->query = operand_of(out, query);
    a->key = operand_of(out, in[WF_ATTENTION_KEY]);
    a->value = operand_of(out, value);
    describe_mask(a, weft_compute_input(context, WF_ATTENTION_MASK), &query->shape);
}

static void emit_attention(wf_generator *out, const weft_compute_context *context) {
    arguments a;
    prepare(out, context, &a);
    const bool turns = a.sizes.queries * a.sizes.heads >= LEAST_QUERIES_TO_TURN * a.sizes.key_heads;
    const int64_t block = a.sizes.queries >= QUERIES_IN_A_BLOCK && turns ? QUERIES_IN_A_BLOCK : 1;
    const weft_tensor *scores = wf_workspace(out, WEFT_F32, block * a.sizes.pitch);
    const weft_tensor *turned =
        turns ? wf_workspace(out, WEFT_F32, a.sizes.width * a.sizes.pitch) : NULL;
    if (a.sizes.heads > 0)
        WF_CALL(out, "attention", &a.query.tensor, &a.key.tensor, &a.value.tensor, a.seen, a.added,
                a.position, a.state, context->outputs[0], context->outputs[1], scores, turned,
                block, SIZES(a), STRIDES(a.query), STRIDES(a.key), STRIDES(a.value), a.mask_layout,
                a.scale, wf_list(a.dropout, 2), a.kept_scale);
}

static void emit_backward(wf_generator *out, const weft_compute_context *context) {
    const weft_tensor *const *gradients = context->outputs;
    arguments a;
    prepare(out, context, &a);
    const weft_tensor upstream = wf_emit_dense(out, context->inputs[WF_ATTENTION_UPSTREAM]);
    const weft_tensor result = wf_emit_dense(out, context->inputs[WF_ATTENTION_RESULT]);
    const weft_tensor *work =
        wf_workspace(out, WEFT_F32, (2 + a.sizes.width + a.sizes.value_width) * a.sizes.pitch);
    for (int i = WF_ATTENTION_KEY; i <= WF_ATTENTION_MASK; i++)
        if (gradients[i])
            wf_emit_fill(out, gradients[i], 0);
    if (a.sizes.heads > 0)
        WF_CALL(out, "attention_backward", &a.query.tensor, &a.key.tensor, &a.value.tensor, a.seen,
                a.added, a.position, a.state, &upstream, &result,
                context->inputs[WF_ATTENTION_STATISTICS], gradients[WF_ATTENTION_QUERY],
                gradients[WF_ATTENTION_KEY], gradients[WF_ATTENTION_VALUE],
                gradients[WF_ATTENTION_MASK], work, SIZES(a), STRIDES(a.query), STRIDES(a.key),
                STRIDES(a.value), a.mask_layout, a.scale, wf_list(a.dropout, 2), a.kept_scale);
}

/* Rows with gaps between them are first copied to the result, and turned there. */
static void emit_rotation(wf_generator *out, const weft_compute_context *context) {
    const weft_tensor *x = context->inputs[WF_ROTATE_X], *y = context->outputs[0];
    const weft_tensor *cosines = context->inputs[WF_ROTATE_COSINES];
    if (!wf_is_dense(x))
        wf_emit_copy(out, y, x);
    WF_CALL(out, "rotate_pairs", wf_is_dense(x) ? x : y, cosines, context->inputs[WF_ROTATE_SINES],
            y, wf_count_between(&y->shape, 0, y->shape.rank - 1), length_of(y, SEQUENCE),
            length_of(y, HEADS), length_of(y, WIDTH), length_of(cosines, WIDTH),
            ((const wf_rotate_attributes *)context->attributes)->interleaved != 0);
}

static void emit_cache(wf_generator *out, const weft_compute_context *context) {
    const weft_tensor *x = context->inputs[WF_KV_CACHE_X];
    const weft_tensor *position = context->inputs[WF_KV_CACHE_POSITION];
    const wf_kv_cache_geometry sizes = wf_kv_cache_geometry_of(context->attributes, &x->shape);
    WF_CALL(out, "check_indices", position, 1, sizes.position_limit);
    WF_CALL(out, "store_in_cache", x, position, context->outputs[0], sizes.outer, sizes.rows,
            sizes.capacity, sizes.inner);
}

const wf_template wf_attention_templates[] = {{"attention", emit_attention, NULL},
                                              {"attention_backward", emit_backward, NULL},
                                              {"rotate_pairs", emit_rotation, NULL},
                                              {"kv_cache", emit_cache, NULL},
                                              {0}};
