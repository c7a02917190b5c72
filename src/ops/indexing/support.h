/* What the files of the indexing family share. */
#ifndef WF_OPS_INDEXING_SUPPORT_H
#define WF_OPS_INDEXING_SUPPORT_H

#include "ops/layout/layout.h"

extern const weft_op wf_positions_op, wf_resize_table_op;

/* Reshapes a vector so that it broadcasts along `axis` of a value of that rank. */
weft_value *wf_lay_along(weft_graph *graph, weft_value *vector, int64_t axis, int64_t rank);

#endif
