#include "support/written_out.h"

#include <math.h>

static weft_value *number(weft_graph *g, const weft_value *like, double value) {
    return weft_scalar(g, weft_value_dtype(like), value);
}

weft_value *written_gelu(weft_graph *g, weft_value *x, bool with_tanh) {
    weft_value *half = number(g, x, 0.5), *one = number(g, x, 1);
    if (!with_tanh) {
        weft_value *curve = weft_erf(g, weft_div(g, x, number(g, x, sqrt(2))));
        return weft_mul(g, weft_mul(g, x, weft_add(g, curve, one)), half);
    }
    weft_value *term = weft_mul(g, number(g, x, 0.044715), weft_pow(g, x, number(g, x, 3)));
    weft_value *curve = weft_tanh(g, weft_mul_scalar(g, weft_add(g, x, term), sqrt(2 / M_PI)));
    return weft_mul(g, weft_mul(g, half, x), weft_add(g, one, curve));
}

weft_value *written_norm(weft_graph *g, weft_value *x, bool centred, double epsilon) {
    if (centred)
        x = weft_sub(g, x, weft_mean(g, x, WEFT_AXES_KEPT(-1)));
    weft_value *variance = weft_mean(g, weft_pow(g, x, number(g, x, 2)), WEFT_AXES_KEPT(-1));
    weft_value *root = weft_sqrt(g, weft_add(g, variance, number(g, x, epsilon)));
    return centred ? weft_div(g, x, root) : weft_mul(g, x, weft_reciprocal(g, root));
}

weft_value *written_attention(weft_graph *g, weft_value *query, weft_value *key, weft_value *value,
                              weft_value *mask) {
    weft_value *scores = weft_matmul(g, query, weft_transpose(g, key, -2, -1));
    scores = weft_div(g, scores, number(g, query, 2));
    return weft_matmul(g, weft_softmax(g, mask ? weft_add(g, scores, mask) : scores, -1), value);
}
