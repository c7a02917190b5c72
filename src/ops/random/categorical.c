/* Drawing a class by the Gumbel-max rule: with u uniform in (0, 1), the class with the largest
 * logit - log(-log u) is each class with the probability that a softmax gives it. */
#include <float.h>

#include <weft/indexing.h>
#include <weft/random.h>
#include <weft/reduce.h>

#include "ops/layout/layout.h"
#include "ops/widened.h"

weft_value *weft_random_categorical(weft_graph *g, weft_value *logits) {
    int64_t axis = -1;
    if (!wf_accept_axis(g, logits, "random_categorical", 0, &axis))
        return NULL;
    /* Beside a large logit the noise would be rounded away, so the largest is made 0. */
    weft_value *x = wf_widened(g, logits);
    x = weft_sub(g, x, weft_max(g, x, WEFT_AXES_KEPT(axis)));
    weft_value *u = weft_random_uniform_like(g, x, FLT_MIN, 1);
    weft_value *scores = weft_sub(g, x, weft_log(g, weft_neg(g, weft_log(g, u))));
    /* A row that is no distribution has a NaN by now. Looking up the class -1 fails the run. */
    weft_value *is_bad = weft_isnan(g, weft_max(g, scores, WEFT_AXES(axis)));
    weft_value *drawn = weft_where(g, is_bad, weft_scalar(g, WEFT_I64, -1),
                                   weft_argmax(g, scores, WEFT_AXES(axis)));
    weft_scope_begin(g, "random_categorical");
    drawn = weft_index_select(g, weft_positions(g, x, axis, WEFT_I64), 0, drawn);
    weft_scope_end(g);
    return drawn;
}
