#include "dist/moments.h"

#include <string.h>

/* ---- channel_moments ----
 *
 * For x of shape [rows, channels], in f64:
 *
 *     mean[c] = sum_r x[r, c] / rows
 *     variance[c] = sum_r (x[r, c] - mean[c])^2 / rows
 *     count[c] = rows */

static weft_status infer_moments(weft_infer_context *context) {
    const int64_t channels = weft_value_shape(weft_infer_input(context, 0)).dims[1];
    return weft_infer_output(context, 0, WEFT_F64, WEFT_SHAPE(WF_MOMENT_ROWS, channels));
}

/* Adds each channel's distances from its centre, or their squares, to its sum. */
static inline __attribute__((always_inline)) void add_distances(const weft_tensor *x, bool is_f64,
                                                                bool squared,
                                                                const double *restrict centres,
                                                                double *restrict sums) {
    const int64_t channels = x->shape.dims[1], count = x->shape.dims[0] * channels;
    const double *doubles = x->data;
    const float *floats = x->data;
    for (int64_t row = 0; row < count; row += channels) {
        for (int64_t c = 0; c < channels; c++) {
            const double d = (is_f64 ? doubles[row + c] : floats[row + c]) - centres[c];
            sums[c] += squared ? d * d : d;
        }
    }
}

static inline __attribute__((always_inline)) void measure(const weft_tensor *x, bool is_f64,
                                                          double *moments) {
    const int64_t channels = x->shape.dims[1];
    const double rows = (double)x->shape.dims[0];
    double *mean = moments + WF_ROW_MEAN * channels, *count = moments + WF_ROW_COUNT * channels;
    double *variance = moments + WF_ROW_VARIANCE * channels;
    add_distances(x, is_f64, false, count, mean); /* the counts, still zeros, serve as centres */
    for (int64_t c = 0; c < channels; c++)
        mean[c] /= rows;
    add_distances(x, is_f64, true, mean, variance);
    for (int64_t c = 0; c < channels; c++) {
        variance[c] /= rows;
        count[c] = rows;
    }
}

static weft_status compute_moments(weft_compute_context *context) {
    const weft_tensor *x = weft_compute_input(context, 0), *y = weft_compute_output(context, 0);
    memset(y->data, 0, (size_t)weft_shape_count(y->shape) * sizeof(double));
    if (x->shape.dims[0] > 0 && x->dtype == WEFT_F64)
        measure(x, true, y->data);
    else if (x->shape.dims[0] > 0)
        measure(x, false, y->data);
    return WEFT_OK;
}

static weft_status decompose_moments(weft_rewrite_context *context) {
    weft_graph *g = weft_rewrite_graph(context);
    weft_value *x = weft_cast(g, weft_rewrite_input(context, 0), WEFT_F64);
    weft_value *count = weft_count(g, x, WEFT_F64, WEFT_AXES(0));
    weft_value *divisor = weft_maximum(g, count, weft_scalar(g, WEFT_F64, 1));
    weft_value *mean = weft_div(g, weft_sum(g, x, WEFT_AXES(0)), divisor);
    weft_value *squares = weft_sum(g, weft_square(g, weft_sub(g, x, mean)), WEFT_AXES(0));
    const weft_values rows =
        WEFT_VALUES(mean, weft_div(g, squares, divisor), weft_expand_like(g, count, mean));
    return weft_rewrite_set(context, 0, weft_stack(g, rows, 0));
}

const weft_op wf_channel_moments_op = {.size = sizeof(weft_op),
                                       .name = "channel_moments",
                                       WF_ONE_INPUT_AND_OUTPUT,
                                       .infer_shape = infer_moments,
                                       .compute = compute_moments,
                                       .decompose = decompose_moments};

/* ---- merge_moments ----
 *
 * Turns the moments of each rank's rows, [ranks, WF_MOMENT_ROWS, channels], into those of all the
 * rows. It adds one part at a time, with share = the part's count / the count of both, and
 * gap = the part's mean - the mean so far:
 *
 *     mean += share * gap
 *     variance = (1 - share) * variance + share * the part's variance + share * (1 - share) * gap^2
 */

const weft_attribute wf_sync_norm_fields[] = {WEFT_ATTRIBUTE(wf_sync_norm_attributes, epsilon),
                                              WEFT_ATTRIBUTE(wf_sync_norm_attributes, momentum),
                                              {0}};

static weft_status infer_merge(weft_infer_context *context) {
    const int64_t channels = weft_value_shape(weft_infer_input(context, WF_MERGE_MOMENTS)).dims[2];
    if (weft_infer_input(context, WF_MERGE_RUNNING)) {
        WF_TRY(weft_infer_output(context, WF_MERGE_RUNNING, WEFT_F64, WEFT_SHAPE(2, channels)));
        WF_TRY(weft_infer_output(context, WF_MERGE_BATCHES, WEFT_I64, WEFT_SCALAR_SHAPE));
    }
    return weft_infer_output(context, WF_MERGE_MOMENTS, WEFT_F64,
                             WEFT_SHAPE(WF_MOMENT_ROWS, channels));
}

/* Chan's update, which subtracts only means, never sums of squares. `step` is between rows. */
static void merge_into(double *total, const double *part, int64_t step) {
    const double count = total[WF_ROW_COUNT * step] + part[WF_ROW_COUNT * step];
    const double share = count > 0 ? part[WF_ROW_COUNT * step] / count : 0;
    const double gap = part[WF_ROW_MEAN * step] - total[WF_ROW_MEAN * step];
    total[WF_ROW_COUNT * step] = count;
    total[WF_ROW_MEAN * step] += share * gap;
    total[WF_ROW_VARIANCE * step] = (1 - share) * total[WF_ROW_VARIANCE * step] +
                                    share * part[WF_ROW_VARIANCE * step] +
                                    share * (1 - share) * gap * gap;
}

/* running = (1 - momentum) * running + momentum * latest, where the latest variance is unbiased. */
static void track(const weft_compute_context *context, const double *moments, int64_t channels) {
    const wf_sync_norm_attributes *attributes = weft_compute_attributes(context);
    const double *old = weft_compute_input(context, WF_MERGE_RUNNING)->data;
    double *running = weft_compute_output(context, WF_MERGE_RUNNING)->data;
    int64_t *batches = weft_compute_output(context, WF_MERGE_BATCHES)->data;
    const double count = moments[WF_ROW_COUNT * channels];
    *batches = *(const int64_t *)weft_compute_input(context, WF_MERGE_BATCHES)->data;
    *batches += count > 0 && *batches < INT64_MAX;
    const double average = *batches > 1 ? 1 / (double)*batches : 1;
    const double momentum =
        attributes->momentum == WEFT_NORM_AVERAGE ? average : attributes->momentum;
    for (int64_t i = 0; i < 2 * channels; i++) {
        const double latest = i < channels ? moments[i] : moments[i] * count / (count - 1);
        running[i] = count > 0 ? (1 - momentum) * old[i] + momentum * latest : old[i];
    }
}

static weft_status compute_merge(weft_compute_context *context) {
    const weft_tensor *stack = weft_compute_input(context, WF_MERGE_MOMENTS);
    const int64_t channels = stack->shape.dims[2], each = WF_MOMENT_ROWS * channels;
    double *moments = weft_compute_output(context, WF_MERGE_MOMENTS)->data;
    memset(moments, 0, (size_t)each * sizeof *moments);
    for (int64_t part = 0; part < stack->shape.dims[0]; part++)
        for (int64_t c = 0; c < channels; c++)
            merge_into(moments + c, (const double *)stack->data + part * each + c, channels);
    if (moments[WF_ROW_COUNT * channels] == 1)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "the ranks have one value per channel between them, which has no variance "
                       "to normalise by: give them more, or use running statistics");
    if (weft_compute_input(context, WF_MERGE_RUNNING))
        track(context, moments, channels);
    return WEFT_OK;
}

const weft_op wf_merge_moments_op = {.size = sizeof(weft_op),
                                     .name = "merge_moments",
                                     .min_inputs = 1,
                                     .max_inputs = WF_MERGE_OPERANDS,
                                     .output_count = WF_MERGE_OPERANDS,
                                     .attributes = wf_sync_norm_fields,
                                     .infer_shape = infer_merge,
                                     .compute = compute_merge};
