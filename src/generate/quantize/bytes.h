/* Keeping quantised weights as bytes in flash.
 *
 * A dequantised weight is a constant, so the generator computes its floats like any other. Beside
 * them it keeps each element's scale, and takes those along through copies and elementwise steps,
 * as when gates are reordered or a norm is folded in. A template can then ask for the weight as
 * bytes again, in the layout that it wants. Floats that no template reads are not written out. */
#ifndef WF_GENERATE_QUANTIZE_BYTES_H
#define WF_GENERATE_QUANTIZE_BYTES_H

#include "generate/template.h"

/* x[i, j] = (bytes[i, j] + offsets[channel]) * scales[channel], where a channel is a row or else a
 * column. All three are dense tables, and `offsets` is NULL for zeros. */
typedef struct wf_byte_matrix {
    const weft_tensor *bytes, *scales, *offsets;
    bool has_rows_as_channels;
} wf_byte_matrix;

/* The elements of x, in their order, as a matrix with that many columns. NULL unless they are
 * constant and have that form. */
const wf_byte_matrix *wf_as_byte_matrix(wf_generator *out, const weft_tensor *x, int64_t columns);

/* Writes the scale of each element of a "dequantize" whose inputs are on the host. */
void wf_spread_scales(const weft_compute_context *context, float *scales);

#endif
