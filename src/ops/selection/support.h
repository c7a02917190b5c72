/* What the files of the selection family share with each other and with the ONNX importer. */
#ifndef WF_OPS_SELECTION_SUPPORT_H
#define WF_OPS_SELECTION_SUPPORT_H

#include <weft/elementwise.h>
#include <weft/indexing.h>
#include <weft/reduce.h>
#include <weft/selection.h>

#include "ops/layout/layout.h"

/* ---- Builders ---- */

/* The rising i64 positions at which a bool mask, taken as a vector, is true. */
weft_value *wf_true_positions(weft_graph *graph, weft_value *mask);

/* [count, rank of x]: the coordinates of the elements of x that have those row-major positions. */
weft_value *wf_coordinates_of(weft_graph *graph, weft_value *positions, weft_value *x);

/* The positions that would sort x along axis 0. Equal elements keep their order. */
weft_value *wf_sorting_order(weft_graph *graph, weft_value *x, bool rising);

typedef struct wf_unique_results {
    weft_value *slices, *firsts, *inverse, *counts;
} wf_unique_results;

/* weft_unique(). Unless `sorted`, the slices come in the order in which x first has them. */
wf_unique_results wf_unique(weft_graph *graph, weft_value *x, int64_t axis, bool sorted);

/* weft_non_max_suppression() of the WF_SUPPRESSION_INPUTS values that selection.h lists. */
weft_value *wf_non_max_suppression(weft_graph *graph, weft_value *const *given);

/* ---- cpu.c ---- */

weft_status wf_compute_true_count(weft_compute_context *context);
weft_status wf_compute_true_positions(weft_compute_context *context);
weft_status wf_compute_kept_boxes(weft_compute_context *context);
wf_cpu_memory wf_kept_boxes_memory(const wf_node *node);

#endif
