/* The op "fft", which transforms the last axis of numbers, and the builders that apply it. */
#include "ops/signal/fft.h"

#include <inttypes.h>

#include "graph/batching/rules.h"
#include "ops/widened.h"

/* Each transform is a linear map. Its gradient is the transposed map, whose gradient is the
 * transform again. Input 1, if there is one, gives the length of a real result. */
typedef struct fft_attributes {
    int64_t kind, transposed;
} fft_attributes;

static const weft_op fft_op;

static bool takes_real(const fft_attributes *a) {
    return a->kind == (a->transposed ? WF_IRFFT : WF_RFFT);
}

static bool gives_real(const fft_attributes *a) {
    return a->kind == (a->transposed ? WF_RFFT : WF_IRFFT);
}

static weft_status check_signal(const weft_value *x, int64_t rank, bool is_complex) {
    if (!wf_is_float(wf_dtype_of(x)))
        return wf_fail(WEFT_ERROR_DTYPE, "takes floats, not %s", weft_dtype_name(wf_dtype_of(x)));
    const int64_t parts = wf_length_of(x, -1);
    if (is_complex && parts != 2 && parts != WEFT_ANY)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "takes complex numbers, which have a last axis of 2, not %s",
                       WF_SHAPE_TEXT(wf_shape_of(x)));
    if (wf_rank_of(x) < rank + is_complex)
        return wf_fail(WEFT_ERROR_SHAPE, "takes a rank of at least %" PRId64 ", not %s",
                       rank + is_complex, WF_SHAPE_TEXT(wf_shape_of(x)));
    return WEFT_OK;
}

weft_status wf_check_wide_signal(const weft_value *x, int64_t rank, bool is_complex) {
    if (wf_dtype_of(x) != WEFT_F32 && wf_dtype_of(x) != WEFT_F64)
        return wf_fail(WEFT_ERROR_DTYPE, "takes f32 or f64, not %s",
                       weft_dtype_name(wf_dtype_of(x)));
    return check_signal(x, rank, is_complex);
}

bool wf_accept_signal(weft_graph *graph, const weft_value *x, const char *name, int64_t rank,
                      bool is_complex) {
    if (!wf_graph_accepts(graph, x, name))
        return false;
    if (check_signal(x, rank, is_complex) == WEFT_OK)
        return true;
    wf_builder_failed(graph, name);
    return false;
}

/* Sets n to the length of the transform, which may be WEFT_ANY. */
static weft_status find_length(const fft_attributes *a, const weft_value *x, const weft_value *like,
                               int64_t *n) {
    const int64_t given = wf_length_of(x, takes_real(a) ? -1 : -2);
    if (like && (!gives_real(a) || wf_rank_of(like) == 0))
        return wf_fail(WEFT_ERROR_ARGUMENT, "its second input cannot give it a length");
    *n = given;
    if (like)
        *n = wf_length_of(like, -1);
    else if (gives_real(a) && given > 0)
        *n = 2 * (given - 1);
    if (*n == 0)
        return wf_fail(WEFT_ERROR_SHAPE, "%s would give a transform of length 0",
                       WF_SHAPE_TEXT(wf_shape_of(x)));
    if (*n > WF_FFT_MOST_LENGTH)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "a length of %" PRId64 " is over the limit of %" PRId64, *n,
                       WF_FFT_MOST_LENGTH);
    if (gives_real(a) && *n != WEFT_ANY && given != WEFT_ANY && given != *n / 2 + 1)
        return wf_fail(WEFT_ERROR_SHAPE, "%" PRId64 " samples have %" PRId64 " bins, not %" PRId64,
                       *n, *n / 2 + 1, given);
    return WEFT_OK;
}

static weft_status infer_fft(weft_infer_context *context) {
    const fft_attributes *a = context->attributes;
    const weft_value *x = context->inputs[0];
    if ((uint64_t)a->kind > WF_IRFFT || (uint64_t)a->transposed > 1)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the kind of transform is unknown");
    WF_TRY(wf_check_wide_signal(x, 1, !takes_real(a)));
    int64_t n;
    WF_TRY(find_length(a, x, context->inputs[1], &n));
    weft_shape shape = *wf_shape_of(x);
    if (takes_real(a)) {
        if (shape.rank == WEFT_MAX_RANK)
            return wf_fail(WEFT_ERROR_SHAPE, "%s has no room for another axis",
                           WF_SHAPE_TEXT(&shape));
        shape.dims[shape.rank - 1] = n == WEFT_ANY ? WEFT_ANY : n / 2 + 1;
        shape.dims[shape.rank++] = 2;
    } else if (gives_real(a)) {
        shape.dims[--shape.rank] = 0;
        shape.dims[shape.rank - 1] = n;
    } else {
        shape.dims[shape.rank - 1] = 2;
    }
    wf_infer_like(context, 1);
    return weft_infer_output(context, 0, wf_dtype_of(x), shape);
}

static weft_status fft_gradient(weft_gradient_context *context) {
    const fft_attributes *a = context->attributes;
    weft_value *like = takes_real(a) ? context->inputs[0] : NULL;
    return wf_pass_back(context,
                        wf_apply(context->graph, &fft_op, WEFT_VALUES(context->upstream[0], like),
                                 &(fft_attributes){a->kind, !a->transposed}, NULL));
}

/* A bin between the two ends stands for its mirror image too. The inverse real transform therefore
 * counts it twice and the forward one once, and so must their transposes. */
static weft_status specialize_fft(weft_rewrite_context *context) {
    const fft_attributes *a = context->attributes;
    weft_graph *graph = context->graph;
    weft_value *x = context->inputs[0];
    int64_t n;
    WF_TRY(find_length(a, x, context->inputs[1], &n));
    const int64_t axis = wf_rank_of(x) - (takes_real(a) ? 1 : 2);
    const int64_t rows = wf_count_between(wf_shape_of(x), 0, axis);
    const weft_shape shape = *wf_shape_of(context->node->outputs[0]);
    if (rows == 0) /* The tables would cost as much as for any other number of rows. */
        return wf_replace_with(context, weft_expand(graph, wf_zero_for(graph, x), shape));
    const bool is_inverse = a->kind == WF_IFFT || a->kind == WF_IRFFT;
    const double scale = is_inverse ? 1 / (double)n : 1, inner_weight = a->transposed ? 2 : 1;
    x = weft_reshape(
        graph, x, takes_real(a) ? WEFT_SHAPE(rows, n) : WEFT_SHAPE(rows, wf_length_of(x, axis), 2));
    weft_value *y;
    if (takes_real(a))
        y = wf_fft_from_real(graph, x, scale * inner_weight, 1 / inner_weight);
    else if (gives_real(a))
        y = wf_fft_to_real(graph, x, n, scale / inner_weight, inner_weight);
    else
        y = wf_fft_complex(graph, x, is_inverse == a->transposed ? -1 : 1, scale);
    return wf_replace_with(context, weft_reshape(graph, y, shape));
}

static const weft_op fft_op = {
    .name = "fft",
    .min_inputs = 1,
    .max_inputs = 2,
    .output_count = 1,
    .flags = WF_OP_STORED,
    .attributes = WF_ATTRIBUTES(fft_attributes, kind, transposed),
    .infer_shape = infer_fft,
    .batch = wf_vmap_leading_axes,
    .gradient = fft_gradient,
    .specialize = specialize_fft,
};

const weft_op *const wf_fft_ops[] = {&fft_op, &wf_fft_lines_op, &wf_fft_weigh_op, NULL};

/* ---- Builders ---- */

weft_value *wf_fft_along(weft_graph *graph, wf_fft_kind kind, weft_value *x, int64_t axis,
                         weft_value *like) {
    static const char *const names[] = {"fft", "ifft", "rfft", "irfft"};
    const bool is_complex = kind != WF_RFFT;
    if (!wf_accept_signal(graph, x, names[kind], 1, is_complex) ||
        !wf_accept_axis(graph, x, names[kind], is_complex ? -1 : 0, &axis))
        return NULL;
    const int64_t last = wf_rank_of(x) - is_complex - 1;
    weft_value *rows = wf_widened(graph, axis == last ? x : weft_transpose(graph, x, axis, last));
    weft_value *y =
        wf_apply(graph, &fft_op, WEFT_VALUES(rows, like), &(fft_attributes){kind, 0}, NULL);
    return weft_cast(graph, axis == last ? y : weft_transpose(graph, y, axis, last),
                     wf_master_dtype(x));
}

weft_value *weft_fft(weft_graph *graph, weft_value *z, int64_t axis) {
    return wf_fft_along(graph, WF_FFT, z, axis, NULL);
}

weft_value *weft_ifft(weft_graph *graph, weft_value *z, int64_t axis) {
    return wf_fft_along(graph, WF_IFFT, z, axis, NULL);
}

weft_value *weft_rfft(weft_graph *graph, weft_value *x, int64_t axis) {
    return wf_fft_along(graph, WF_RFFT, x, axis, NULL);
}

weft_value *weft_irfft(weft_graph *graph, weft_value *z, int64_t axis, int64_t length) {
    if (length < 0)
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT, "irfft: the length cannot be %" PRId64,
                             length);
    weft_value *like =
        length ? weft_expand(graph, weft_scalar(graph, WEFT_BOOL, 0), WEFT_SHAPE(length)) : NULL;
    return wf_fft_along(graph, WF_IRFFT, z, axis, like);
}
