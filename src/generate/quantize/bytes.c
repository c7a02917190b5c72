#include "generate/quantize/bytes.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "generate/generator.h"
#include "ops/quantize/quantize.h"

void wf_spread_scales(const weft_compute_context *context, float *scales) {
    const wf_scaling s = wf_scaling_of(context->node);
    const float *of_channels = context->inputs[WF_QUANTIZE_SCALE]->data;
    for (int64_t i = 0; i < s.count; i++)
        scales[i] = of_channels[i / s.inner % s.scales];
}

/* Dense host arrays. Channel c has its elements at c * channel_stride + i * stride. */
typedef struct encoding {
    const float *values, *element_scales;
    int8_t *bytes;
    float *scales, *offsets;
    int64_t channels, channel_stride, length, stride;
} encoding;

static float level_of(float value, float scale) {
    return value == 0 ? 0 : rintf(value / scale);
}

/* False unless the channel is integers, at most 255 apart, times one scale. A factor that has been
 * folded in has rounded the values and the scale separately, so they may differ by that much. */
static bool encode_channel(const encoding *e, int64_t channel) {
    const int64_t first = channel * e->channel_stride, end = first + e->length * e->stride;
    const float scale = e->scales[channel] = e->element_scales[first];
    float low = 0, high = 0;
    for (int64_t i = first; i < end; i += e->stride) {
        const float value = e->values[i], level = level_of(value, scale);
        if (!isfinite(value) || !(fabsf(level * scale - value) <= 4 * FLT_EPSILON * fabsf(value)))
            return false;
        low = fminf(low, level);
        high = fmaxf(high, level);
    }
    if (high - low > UINT8_MAX)
        return false;
    const float offset = low < INT8_MIN || high > INT8_MAX ? low - INT8_MIN : 0;
    for (int64_t i = first; i < end; i += e->stride)
        e->bytes[i] = (int8_t)(level_of(e->values[i], scale) - offset);
    e->offsets[channel] = offset;
    return true;
}

static bool encode(const encoding *e) {
    for (int64_t channel = 0; channel < e->channels; channel++)
        if (!encode_channel(e, channel))
            return false;
    return true;
}

static const weft_tensor *table_of(wf_generator *out, weft_tensor elements, const char *label,
                                   const char *part) {
    const weft_tensor *table = wf_table(out, &elements);
    if (label && !out->status)
        wf_storage_at(out, table->data)->label = wf_format(out, "%s, %s", label, part);
    return table;
}

/* Leaves `matrix` empty if the elements do not have its form. */
static void make_tables(wf_generator *out, encoding e, int64_t rows, int64_t columns,
                        const char *label, wf_byte_matrix *matrix) {
    e.channels = e.stride = columns;
    e.channel_stride = 1;
    e.length = rows;
    if (!encode(&e)) {
        e.channels = rows;
        e.channel_stride = e.length = columns;
        e.stride = 1;
        matrix->has_rows_as_channels = true;
        if (!encode(&e))
            return;
    }
    matrix->bytes = table_of(out, WEFT_TENSOR(e.bytes, rows, columns), label, "as bytes");
    matrix->scales = table_of(out, WEFT_TENSOR(e.scales, e.channels), label, "scales");
    for (int64_t channel = 0; channel < e.channels && !matrix->offsets; channel++)
        if (e.offsets[channel] != 0)
            matrix->offsets = table_of(out, WEFT_TENSOR(e.offsets, e.channels), label, "offsets");
}

static void find_form(wf_generator *out, const wf_storage *storage, weft_tensor view,
                      int64_t columns, wf_byte_matrix *matrix) {
    const int64_t count = wf_count(&view.shape), most_channels = wf_max(count / columns, columns);
    const size_t floats = 2 * (size_t)(count + most_channels);
    float *values = wf_allocate(out->region.allocator, floats * sizeof(float) + (size_t)count);
    if (!wf_goes_on(out, values ? WEFT_OK : WEFT_ERROR_MEMORY) || !values)
        return;
    weft_tensor dense = weft_tensor_view(values, WEFT_F32, view.shape, 0);
    wf_copy_elements(&dense, &view);
    dense.data = values + count;
    view.data = storage->scales + ((const float *)view.data - (const float *)storage->elements);
    wf_copy_elements(&dense, &view);
    const encoding e = {.values = values,
                        .element_scales = values + count,
                        .scales = values + 2 * count,
                        .offsets = values + 2 * count + most_channels,
                        .bytes = (int8_t *)(values + floats)};
    make_tables(out, e, count / columns, columns, storage->label, matrix);
    wf_release(out->region.allocator, values);
}

const wf_byte_matrix *wf_as_byte_matrix(wf_generator *out, const weft_tensor *x, int64_t columns) {
    weft_tensor view;
    if (!wf_is_known(out, x, &view) || !wf_storage_at(out, x->data)->scales)
        return NULL;
    const char *key =
        wf_format(out, "bytes %p %s %" PRId64, x->data, WF_SHAPE_TEXT(&x->shape), columns);
    for (int64_t axis = 0; axis < x->shape.rank; axis++)
        key = wf_format(out, "%s %" PRId64, key, x->strides[axis]);
    wf_byte_matrix *matrix = wf_name_map_get(&out->tables, key);
    if (!matrix && (matrix = wf_generator_allocate(out, 1, sizeof *matrix))) {
        find_form(out, wf_storage_at(out, x->data), view, columns, matrix);
        wf_remember(out, &out->tables, key, matrix);
    }
    return matrix && matrix->bytes && !out->status ? matrix : NULL;
}
