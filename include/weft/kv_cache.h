/* A key-value cache, for generating a sequence a few rows at a time with one plan. */
#ifndef WEFT_KV_CACHE_H
#define WEFT_KV_CACHE_H

#include <weft/graph.h>

/* A builder (see weft/graph.h). Each run stores the rows of x along `axis`, from `position` on, in
 * memory that the plan keeps between runs. The result is that whole cache: it has the type and
 * shape of x, but the length `capacity` along the axis. Give it to weft_attention() with the same
 * position, an i32 or i64 with one element.
 *
 * Each plan has a cache of its own, which starts as zeros, and does so again when its shape
 * changes, as it does with the batch size. How many rows x has may change freely. To go back, or
 * to start another sequence, feed a lower position.
 *
 * Rows that would not fit fail the run with WEFT_ERROR_DATA and are not stored; a run that fails
 * for another reason may have stored its rows. There is no gradient. */
WEFT_API weft_value *weft_kv_cache(weft_graph *graph, weft_value *x, int64_t axis, int64_t capacity,
                                   weft_value *position);

#endif
