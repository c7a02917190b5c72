/* The elementwise work on a block of scores, [rows, columns], between attention's matrix
 * products. */
#include "ops/attention/simd.h"

#include <float.h>

#include "cpu/simd/math.h"
#include "cpu/simd/storage.h"
#include "cpu/simd/transpose.h"
#include "ops/random/simd.h"

typedef uint8_t byte_vec __attribute__((vector_size(WF_LANES)));

/* to[i][j] = from[i][j] ? 0 : -infinity. Each row is padded with -infinity to a whole vector. */
static void pack_bools(float *to, int64_t to_stride, const wf_matrix *from, int64_t rows,
                       int64_t columns) {
    for (int64_t i = 0; i < rows; i++, to += to_stride) {
        const uint8_t *row = (const uint8_t *)from->data + i * from->row_stride;
        int64_t j = 0;
        for (; from->column_stride == 1 && j + LANES <= columns; j += LANES) {
            byte_vec bytes;
            memcpy(&bytes, row + j, sizeof bytes);
            const ivec hidden = __builtin_convertvector(bytes == 0, ivec);
            vec_store(to + j, vec_select(hidden, vec_splat(-INFINITY), (vec){0}));
        }
        for (; j < columns || j % LANES; j++)
            to[j] = j < columns && row[j * from->column_stride] ? 0 : -INFINITY;
    }
}

/* scale * score + mask, with -infinity for the keys that the row does not see, and past the
 * last. */
WF_ALWAYS_INLINE vec load_scores(const wf_scores *scores, int64_t row, int64_t column) {
    const int64_t at = row * scores->stride + column;
    const int64_t seen = wf_min(scores->columns, scores->diagonal + row + 1);
    vec score = vec_load(scores->data + at) * scores->scale;
    if (scores->mask) { /* adding -infinity would not hide a NaN or an infinity */
        const vec mask = vec_load(scores->mask + at);
        score = vec_select(mask == -INFINITY, mask, score + mask);
    }
    return vec_select(vec_first_lanes((int)(seen - column)), score, vec_splat(-INFINITY));
}

WF_ALWAYS_INLINE vec drop(const wf_scores *scores, int64_t row, int64_t column, vec x) {
    if (!scores->dropout)
        return x;
    return vec_dropout(scores->dropout, scores->first_index + row * scores->row_indices + column,
                       x);
}

/* Lane i is the largest score of row first + i, or that lane of `so_far`. The rows' partial results
 * are transposed and folded together, which is much faster than folding each row's lanes. */
WF_ALWAYS_INLINE vec mask_and_find_largest(const wf_scores *scores, int64_t first, int rows,
                                           vec so_far) {
    vec partial[LANES];
    for (int i = 0; i < LANES; i++) {
        vec largest = vec_splat(-INFINITY);
        for (int64_t j = 0; i < rows && j < scores->columns; j += LANES) {
            const vec score = load_scores(scores, first + i, j);
            vec_store(scores->data + (first + i) * scores->stride + j, score);
            largest = vec_max(score, largest);
        }
        partial[i] = largest;
    }
    vec_transpose(partial);
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        so_far = vec_max(partial[i], so_far);
    return so_far;
}

/* Lane i is the sum of the weights of row first + i, before dropout. */
WF_ALWAYS_INLINE vec exponentiate_and_sum(const wf_scores *scores, int64_t first, int rows,
                                          const float *largest) {
    vec partial[LANES], sums = {0};
    for (int i = 0; i < LANES; i++) {
        const vec shift = vec_splat(largest[i]);
        vec sum = {0};
        for (int64_t j = 0; i < rows && j < scores->columns; j += LANES) {
            float *at = scores->data + (first + i) * scores->stride + j;
            const vec weight = vec_exp_bounded(vec_load(at) - shift);
            sum += weight;
            vec_store(at, drop(scores, first + i, j, weight));
        }
        partial[i] = sum;
    }
    vec_transpose(partial);
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        sums += partial[i];
    return sums;
}

/* results[first + i] *= factors[i] */
static void shrink_results(const wf_running_softmax *softmax, int64_t first, int rows,
                           vec factors) {
    for (int i = 0; i < rows; i++) {
        float *result = softmax->results + (first + i) * softmax->results_stride;
        for (int64_t j = 0; j < softmax->results_stride; j += LANES)
            vec_store(result + j, vec_load(result + j) * factors[i]);
    }
}

/* Takes one block into each row's running softmax:
 *
 *     largest = max(before, the row's scores)
 *     scores  = dropout(exp(scores - largest))
 *     sum     = sum * exp(before - largest) + sum(exp(scores - largest))
 *     results = results * exp(before - largest) */
static void exponentiate(const wf_scores *given, const wf_running_softmax *softmax, bool is_first) {
    const wf_scores scores = *given; /* which the stores cannot alias */
    for (int64_t row = 0; row < scores.rows; row += LANES) {
        const int rows = (int)wf_min(LANES, scores.rows - row);
        /* Starting from the lowest float, a row of -infinity gives zeros and not NaN. */
        const vec before = is_first ? vec_splat(-FLT_MAX) : vec_load(softmax->largest + row);
        const vec largest = mask_and_find_largest(&scores, row, rows, before);
        vec_store(softmax->largest + row, largest);
        vec sums = exponentiate_and_sum(&scores, row, rows, softmax->largest + row);
        if (!is_first) {
            const vec factors = vec_exp_bounded(before - largest);
            sums += factors * vec_load(softmax->sums + row);
            shrink_results(softmax, row, rows, factors);
        }
        vec_store(softmax->sums + row, sums);
    }
}

/* to[i][j] = results[i][j] / sums[i], or 0 for a row that saw no key. */
static void normalize(const wf_running_softmax *given, const wf_matrix *to, int64_t rows,
                      int64_t columns, float *statistics) {
    const wf_running_softmax softmax = *given;
    const wf_matrix out = *to;
    float *reciprocals = softmax.sums;
    for (int64_t i = 0; i < rows; i += LANES) {
        const vec sums = vec_load(softmax.sums + i);
        vec_store(reciprocals + i, vec_select(sums == 0, sums, 1 / sums));
    }
    for (int64_t i = 0; i < rows; i++) {
        const float *result = softmax.results + i * softmax.results_stride;
        const float reciprocal = reciprocals[i];
        int64_t j = 0;
        for (; out.dtype == WEFT_F32 && j + LANES <= columns; j += LANES)
            vec_store((float *)out.data + i * out.row_stride + j,
                      vec_load(result + j) * reciprocal);
        for (; j < columns; j += LANES)
            vec_store_as(out.dtype, (void *)out.data, i * out.row_stride + j,
                         vec_load(result + j) * reciprocal, (int)wf_min(LANES, columns - j));
        if (statistics) {
            statistics[2 * i] = softmax.largest[i];
            statistics[2 * i + 1] = reciprocal;
        }
    }
}

static void dot_rows(float *dots, const float *a, const float *b, int64_t rows, int64_t columns,
                     int64_t stride) {
    for (int64_t i = 0; i < rows; i++, a += stride, b += stride) {
        vec sum = {0};
        for (int64_t j = 0; j < columns; j += LANES)
            sum = vec_fma(vec_load(a + j), vec_load(b + j), sum);
        dots[i] = vec_sum_lanes(sum)[0];
    }
}

/* `product` is `factor` times something. This gives 0 where the factor is 0, even if that something
 * was NaN or infinite. */
WF_ALWAYS_INLINE vec unless_zero(vec factor, vec product) {
    return (vec)((ivec)product & (factor != 0));
}

/* On entry, gradients->data is upstream value'. With `kept` as dropout's factor:
 *
 *     weight          = exp(score - largest) * reciprocal
 *     gradient        = weight * (kept * gradients->data - mean), which is also the mask's
 *     scores->data    = weight * kept
 *     gradients->data = gradient * scale */
static void differentiate(const wf_scores *given, const wf_score_gradients *given_gradients) {
    const wf_scores scores = *given;
    const wf_score_gradients gradients = *given_gradients;
    for (int64_t i = 0; i < scores.rows; i++) {
        const float largest = gradients.statistics[2 * i];
        const float reciprocal = gradients.statistics[2 * i + 1], mean = gradients.means[i];
        for (int64_t j = 0; j < scores.columns; j += LANES) {
            const int64_t at = i * scores.stride + j;
            const vec power = vec_exp_bounded(load_scores(&scores, i, j) - largest);
            const vec weight = unless_zero(power, power * reciprocal);
            const vec kept = drop(&scores, i, j, vec_splat(1));
            const vec d_weight = unless_zero(kept, kept * vec_load(gradients.data + at));
            const vec gradient = unless_zero(power, weight * (d_weight - mean));
            vec_store(scores.data + at, weight * kept);
            vec_store(gradients.data + at, gradient * scores.scale);
            if (gradients.mask)
                vec_store_first(gradients.mask + i * gradients.mask_stride + j, gradient,
                                (int)wf_min(LANES, scores.columns - j));
        }
    }
}

const wf_attention_kernels WF_FOR_THIS_ISA(wf_attention_kernels) = {
    pack_bools, exponentiate, normalize, dot_rows, differentiate};
