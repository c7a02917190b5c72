/* What the family's builders share, and what the ONNX importer uses. */
#ifndef WF_OPS_SIGNAL_FFT_H
#define WF_OPS_SIGNAL_FFT_H

#include <weft/signal.h>

#include "ops/layout/layout.h"
#include "ops/signal/signal.h"

/* The square of a position below this fits an int64_t with room to spare. */
#define WF_FFT_MOST_LENGTH (INT64_C(1) << 28)

/* Saved graphs hold these numbers. */
typedef enum wf_fft_kind { WF_FFT = 0, WF_IFFT = 1, WF_RFFT = 2, WF_IRFFT = 3 } wf_fft_kind;

/* The public transform of that kind. WF_IRFFT gives as many samples as the last axis of `like` has,
 * unless that is NULL. */
weft_value *wf_fft_along(weft_graph *graph, wf_fft_kind kind, weft_value *x, int64_t axis,
                         weft_value *like);

/* For the builder `name`: false, with the graph failed, unless x is a float value with at least
 * `rank` axes, and if it `is_complex` a last one of 2 after those. */
bool wf_accept_signal(weft_graph *graph, const weft_value *x, const char *name, int64_t rank,
                      bool is_complex);

/* The same check for an op, which takes only f32 and f64. */
weft_status wf_check_wide_signal(const weft_value *x, int64_t rank, bool is_complex);

/* ---- factor.c: transforms of the rows of a bound value, as nodes that have kernels ---- */

/* y[k] = scale * the sum of x[j] * exp(sign * 2 pi i j k / n), for x and y [rows, n, 2]. */
weft_value *wf_fft_complex(weft_graph *graph, weft_value *x, int sign, double scale);

/* The bins [rows, n / 2 + 1, 2] of a real x [rows, n], with a sign of -1. The bins that have no
 * mirror image, 0 and n / 2 for an even n, are also multiplied by `end_weight`. */
weft_value *wf_fft_from_real(weft_graph *graph, weft_value *x, double scale, double end_weight);

/* The real [rows, n] that such bins and their mirror images give, with a sign of +1. */
weft_value *wf_fft_to_real(weft_graph *graph, weft_value *bins, int64_t n, double scale,
                           double end_weight);

/* ---- kernel_ops.c: see signal.h ---- */

extern const weft_op wf_fft_lines_op, wf_fft_weigh_op;

#endif
