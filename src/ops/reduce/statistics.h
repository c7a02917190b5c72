/* The parts of norms and deviations, for the builders here and for the ONNX importer. Every x is
 * f32 or f64. */
#ifndef WF_OPS_REDUCE_STATISTICS_H
#define WF_OPS_REDUCE_STATISTICS_H

#include <weft/reduce.h>

/* What to divide x by so that the sum of |x|^p over the axes neither overflows nor underflows. It
 * keeps those axes, is exactly 1 for data of ordinary size, and is a constant to differentiation.
 */
weft_value *wf_unit_for_powers(weft_graph *graph, weft_value *x, double p,
                               const weft_reduce_options *axes);

/* The same for sums whose largest |x| is given. */
weft_value *wf_unit_for_largest(weft_graph *graph, weft_value *largest, double p);

/* |x|^p */
weft_value *wf_powers(weft_graph *graph, weft_value *x, double p);

/* sums^exponent, for sums of powers of any float type. Where a sum is 0 the root's slope is
 * infinite and the powers' slopes are 0, so this has derivatives of 0 there instead of NaN. */
weft_value *wf_root_of_powers(weft_graph *graph, weft_value *sums, double exponent);

/* sum(|x|^p)^(1/p) */
weft_value *wf_lp_norm(weft_graph *graph, weft_value *x, double p, const weft_reduce_options *axes);

/* mean(x^2) over all elements, also where a square does not fit the type. */
weft_value *wf_mean_square(weft_graph *graph, weft_value *x);

/* log(sum(exp(shifted))), for lines whose maximum is 0. */
weft_value *wf_log_sum_of_shifted(weft_graph *graph, weft_value *shifted,
                                  const weft_reduce_options *axes);

/* (x - mean) / 2, which unlike the whole difference cannot overflow. Constant data gives zeros. */
weft_value *wf_half_deviations(weft_graph *graph, weft_value *x, const weft_reduce_options *axes);

#endif
