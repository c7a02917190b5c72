/* Scaled dot-product attention, a few queries at a time, so that few scores are ever kept.
 * Queries, keys, values and the result are [batches, sequence, heads, width].
 *
 * A key that is hidden has the weight 0, and adds nothing even if it holds an infinity or a NaN. */
#include "base/random.h"
#include "base/random_words.h"

/* A row of scores has `pitch` elements, which is the keys rounded up to a multiple of 8. */
typedef struct attention_sizes {
    long batches, heads, key_heads, queries, keys, pitch, width, value_width;
    bool causal;
} attention_sizes;

/* Of an operand whose rows are dense. */
typedef struct attention_strides {
    long batch, row, head;
} attention_strides;

/* The mask has up to five batch axes, and broadcasts along any axis. */
typedef struct attention_mask_layout {
    long rank, dims[5], strides[5], head, query, key;
} attention_mask_layout;

/* Dropout keeps a weight if its random number is above `last_dropped`. */
typedef struct attention_dropout {
    int64_t stream;
    int32_t last_dropped;
} attention_dropout;

/* out[j] = scale * sum(factors[k] * rows[k * stride + j] for k < count), for j < lanes, which is up
 * to 32. */
WF_ALWAYS_INLINE void attention_mix_strip(real *out, const real *factors, const real *rows,
                                          long count, long stride, long lanes, real scale,
                                          bool skips_zeros) {
    real sums[32] = {0};
    for (long k = 0; k < count; k++) {
        KEEP_TRIPS_APART;
        const real factor = factors[k];
        if (skips_zeros && factor == 0)
            continue;
        for (long j = 0; j < lanes; j++)
            sums[j] += factor * rows[k * stride + j];
    }
    for (long j = 0; j < lanes; j++)
        out[j] = sums[j] * scale;
}

/* out = scale * sum(weights[k] * rows[k] for k < count), for rows of `width`. */
WF_ALWAYS_INLINE void attention_mix(real *out, const real *weights, const real *rows, long count,
                                    long stride, long width, real scale) {
    const long whole = width / 32 * 32;
    for (long j = 0; j < whole; j += 32)
        attention_mix_strip(out + j, weights, rows + j, count, stride, 32, scale, true);
    if (whole < width)
        attention_mix_strip(out + whole, weights, rows + whole, count, stride, width - whole, scale,
                            true);
}

/* turned [width, pitch] = the transpose of the first `count` rows, and then zeros. */
WF_ALWAYS_INLINE void attention_turn(real *turned, const real *rows, long count, long stride,
                                     long width, long pitch) {
    for (long j = 0; j < width; j++) {
        for (long k = 0; k < count; k++)
            turned[j * pitch + k] = rows[k * stride + j];
        for (long k = count; k < pitch; k++)
            turned[j * pitch + k] = 0;
    }
}

/* dots[k] = scale * vector . rows[k] for k < count. With many queries it pays to have `turned` the
 * rows, since many dots then fill a vector register. */
WF_ALWAYS_INLINE void attention_dots(real *dots, const real *vector, const real *rows,
                                     const real *turned, long count, long stride, long width,
                                     long pitch, real scale) {
    const long whole = pitch / 32 * 32;
    if (!turned) {
        for (long k = 0; k < count; k++) {
            SUM_OVER(real, dots[k], j, width, vector[j] * rows[k * stride + j]);
            dots[k] *= scale;
        }
        return;
    }
    for (long k = 0; k < shorter_of(count, whole); k += 32)
        attention_mix_strip(dots + k, vector, turned + k, width, pitch, 32, scale, false);
    if (whole < pitch && whole < count)
        attention_mix_strip(dots + whole, vector, turned + whole, width, pitch, pitch - whole,
                            scale, false);
}

/* Where the mask's row for a query begins. */
WF_ALWAYS_INLINE long attention_mask_row(const attention_mask_layout *mask, long batch, long head,
                                         long query) {
    return place_in_table(batch, mask->rank, mask->dims, mask->strides) + head * mask->head +
           query * mask->query;
}

/* scores += mask for the first `count` keys, or -infinity where one is hidden. The row is then
 * filled to `padded` with -infinity. */
WF_ALWAYS_INLINE void attention_apply_mask(real *scores, const uint8_t *seen, const real *added,
                                           long first, long step, long count, long padded) {
    for (long k = 0; added && k < count; k++) {
        const real extra = added[first + k * step], sum = scores[k] + extra;
        scores[k] = extra == -INFINITY ? extra : sum;
    }
    for (long k = 0; seen && k < count; k++)
        scores[k] = seen[first + k * step] ? scores[k] : -INFINITY;
    for (long k = count; k < padded; k++)
        scores[k] = -INFINITY;
}

/* scores = exp(scores - the row's largest), for `rows` rows of `count`. Also gives the reciprocal
 * of each row's sum. From the lowest float, a row that is all hidden gives zeros and not NaN. */
WF_ALWAYS_INLINE void attention_weigh(real *scores, real *largest, real *reciprocals, long rows,
                                      long count, long pitch) {
    for (long i = 0; i < rows; i++) {
        const real found = largest_number(scores + i * pitch, count, 1);
        largest[i] = found < -FLT_MAX ? -FLT_MAX : found;
    }
    for (long i = 0; i < rows; i++)
        for (long k = 0; k < count; k++)
            scores[i * pitch + k] = exp(scores[i * pitch + k] - largest[i]);
    for (long i = 0; i < rows; i++) {
        real sum;
        SUM_OVER(real, sum, k, count, scores[i * pitch + k]);
        reciprocals[i] = sum == 0 ? 0 : 1 / sum;
    }
}

/* scores [4, pitch] = scale * four queries . the first `count` keys, which have been turned. */
WF_ALWAYS_INLINE void attention_four_dots(real *scores, const real *queries, const real *turned,
                                          long count, long query_row, long width, long pitch,
                                          real scale) {
    const long step = 2 * vector_lanes(), whole = pitch - pitch % step,
               band = 64 / (long)sizeof(real);
    for (long k = 0; k < shorter_of(count, whole); k += step)
        product_tile(scores + k, queries, turned + k, NULL, 4, step, step, width, pitch, query_row,
                     1, pitch, band, 0, 0);
    if (whole < pitch && whole < count)
        product_tile(scores + whole, queries, turned + whole, NULL, 4, pitch - whole, pitch - whole,
                     width, pitch, query_row, 1, pitch, band, 0, 0);
    for (long i = 0; i < 4; i++)
        for (long k = 0; k < (count + 7) / 8 * 8; k++)
            scores[i * pitch + k] *= scale;
}

/* attention_mix() for four rows of weights, each with its scale. A hidden infinity or NaN spoils
 * the plain product, and the row is then mixed again. */
WF_ALWAYS_INLINE void attention_four_mixes(real *out, const real *weights, const real *rows,
                                           const real *scales, long count, long out_row, long pitch,
                                           long stride, long width) {
    const long step = 2 * vector_lanes(), whole = width - width % step,
               band = 64 / (long)sizeof(real);
    for (long j = 0; j < whole; j += step)
        product_tile(out + j, weights, rows + j, NULL, 4, step, step, count, out_row, pitch, 1,
                     stride, band, 0, 0);
    if (whole < width)
        product_tile(out + whole, weights, rows + whole, NULL, 4, width - whole, width - whole,
                     count, out_row, pitch, 1, stride, band, 0, 0);
    for (long i = 0; i < 4; i++) {
        real *row = out + i * out_row;
        int is_spoilt = 0;
        KEEP_AS_LOOP
        for (long j = 0; j < width; j++) {
            is_spoilt |= row[j] != row[j];
            row[j] *= scales[i];
        }
        if (is_spoilt)
            attention_mix(row, weights + i * pitch, rows, count, stride, width, scales[i]);
    }
}

/* result = dropout(softmax(scale * query key' + mask)) value
 *
 * The mask is `seen` or `added` or absent. With a position, the keys are a cache in which the first
 * query has that place. `statistics` [batches, heads, queries, 2] gets each row's largest score,
 * and the reciprocal of the sum of its exponentials.
 *
 * `scores` has a row for each of `block` queries: 1, or 4 if the keys are turned. The last block
 * overlaps the one before. */
static void attention(const real *query, const real *key, const real *value, const uint8_t *seen,
                      const real *added, const int64_t *position, const int64_t *state,
                      real *result, real *statistics, real *scores, real *turned_keys, long block,
                      attention_sizes s, attention_strides in_query, attention_strides in_key,
                      attention_strides in_value, attention_mask_layout in_mask, real scale,
                      attention_dropout drop, real kept_scale) {
    const long first = position ? (long)*position : 0,
               filled = position ? first + s.queries : s.keys;
    const wf_dropout_mask mask = {state ? wf_stream_key(*state, drop.stream) : 0, drop.last_dropped,
                                  0};
    for (long number = 0; number < s.batches * s.heads; number++) {
        const long batch = number / s.heads, head = number % s.heads,
                   sharing = s.heads / s.key_heads;
        const real *keys = key + batch * in_key.batch + head / sharing * in_key.head;
        const real *values = value + batch * in_value.batch + head / sharing * in_value.head;
        if (turned_keys && head % sharing == 0)
            attention_turn(turned_keys, keys, filled, in_key.row, s.width, s.pitch);
        for (long next = 0; next < s.queries; next += block) {
            const long top = shorter_of(next, s.queries - block),
                       top_row = number * s.queries + top;
            const long most = s.causal ? shorter_of(first + top + block, filled) : filled;
            const long padded = (most + 7) / 8 * 8;
            const real *own =
                query + batch * in_query.batch + top * in_query.row + head * in_query.head;
            real *out = result + ((batch * s.queries + top) * s.heads + head) * s.value_width;
            real largest[4], reciprocals[4];
            if (block == 4)
                attention_four_dots(scores, own, turned_keys, most, in_query.row, s.width, s.pitch,
                                    scale);
            else
                attention_dots(scores, own, keys, turned_keys, most, in_key.row, s.width, s.pitch,
                               scale);
            for (long i = 0; i < block; i++)
                attention_apply_mask(
                    scores + i * s.pitch, seen, added,
                    attention_mask_row(&in_mask, batch, head, top + i), in_mask.key,
                    s.causal ? shorter_of(first + top + i + 1, filled) : filled, padded);
            attention_weigh(scores, largest, reciprocals, block, padded, s.pitch);
            for (long i = 0; i < block; i++) {
                for (long k = 0; state && k < most; k++)
                    scores[i * s.pitch + k] *=
                        wf_dropout_keeps(&mask, (int64_t)(top_row + i) * s.keys + k) ? kept_scale
                                                                                     : 0;
                if (statistics) {
                    statistics[2 * (top_row + i)] = largest[i];
                    statistics[2 * (top_row + i) + 1] = reciprocals[i];
                }
            }
            if (block == 4)
                attention_four_mixes(out, scores, values, reciprocals, most,
                                     s.heads * s.value_width, s.pitch, in_value.row, s.value_width);
            else
                attention_mix(out, scores, values, most, in_value.row, s.value_width,
                              reciprocals[0]);
        }
    }
}

/* rows[k] += scale * factors[k] * vector for k < count. */
WF_ALWAYS_INLINE void attention_spread(real *rows, const real *factors, const real *vector,
                                       long count, long stride, long width, real scale) {
    for (long k = 0; k < count; k++) {
        const real factor = factors[k] * scale;
        for (long j = 0; factor != 0 && j < width; j++)
            rows[k * stride + j] += factor * vector[j];
    }
}

/* With p = softmax(scores), which is found again from the statistics, and `kept` as dropout's
 * factor:
 *
 *     d_value  = (p * kept)' upstream
 *     d_scores = p * (kept * (upstream value') - each row's upstream . result), which is d_mask
 *     d_query  = scale * d_scores key
 *     d_key    = scale * d_scores' query
 *
 * Any gradient may be absent, and all but d_query must start as zeros. `work` has two rows of
 * scores, then the turned keys and values. */
static void attention_backward(const real *query, const real *key, const real *value,
                               const uint8_t *seen, const real *added, const int64_t *position,
                               const int64_t *state, const real *upstream, const real *result,
                               const real *statistics, real *d_query, real *d_key, real *d_value,
                               real *d_mask, real *work, attention_sizes s,
                               attention_strides in_query, attention_strides in_key,
                               attention_strides in_value, attention_mask_layout in_mask,
                               real scale, attention_dropout drop, real kept_scale) {
    const long first = position ? (long)*position : 0,
               filled = position ? first + s.queries : s.keys;
    const wf_dropout_mask mask = {state ? wf_stream_key(*state, drop.stream) : 0, drop.last_dropped,
                                  0};
    real *weights = work, *d_scores = work + s.pitch, *turned_keys = work + 2 * s.pitch;
    real *turned_values = turned_keys + s.width * s.pitch;
    for (long number = 0; number < s.batches * s.heads; number++) {
        const long batch = number / s.heads, head = number % s.heads,
                   sharing = s.heads / s.key_heads;
        const long first_key = batch * s.keys * s.key_heads + head / sharing;
        const real *keys = key + batch * in_key.batch + head / sharing * in_key.head;
        const real *values = value + batch * in_value.batch + head / sharing * in_value.head;
        if (head % sharing == 0) {
            attention_turn(turned_keys, keys, filled, in_key.row, s.width, s.pitch);
            attention_turn(turned_values, values, filled, in_value.row, s.value_width, s.pitch);
        }
        for (long i = 0; i < s.queries; i++) {
            const long count = s.causal ? shorter_of(first + i + 1, filled) : filled;
            const long row = number * s.queries + i,
                       place = (batch * s.queries + i) * s.heads + head;
            const real *own =
                query + batch * in_query.batch + i * in_query.row + head * in_query.head;
            const real *dy = upstream + place * s.value_width;
            real mean;
            SUM_OVER(real, mean, j, s.value_width, dy[j] * result[place * s.value_width + j]);
            attention_dots(weights, own, keys, turned_keys, count, in_key.row, s.width, s.pitch,
                           scale);
            attention_dots(d_scores, dy, values, turned_values, count, in_value.row, s.value_width,
                           s.pitch, kept_scale);
            const long padded = (count + 7) / 8 * 8;
            attention_apply_mask(weights, seen, added, attention_mask_row(&in_mask, batch, head, i),
                                 in_mask.key, count, padded);
            for (long k = 0; k < padded; k++)
                weights[k] = exp(weights[k] - statistics[2 * row]);
            for (long k = 0; k < count; k++) {
                const bool is_kept = !state || wf_dropout_keeps(&mask, (int64_t)row * s.keys + k);
                const real p = product_or_zero(weights[k], statistics[2 * row + 1]);
                const real gradient = product_or_zero(p, (is_kept ? d_scores[k] : 0) - mean);
                if (d_mask)
                    d_mask[row * s.keys + k] = gradient;
                weights[k] = is_kept ? p * kept_scale : 0;
                d_scores[k] = gradient;
            }
            if (d_query)
                attention_mix(d_query + place * s.width, d_scores, keys, count, in_key.row, s.width,
                              scale);
            if (d_key)
                attention_spread(d_key + first_key * s.width, d_scores, own, count,
                                 s.key_heads * s.width, s.width, scale);
            if (d_value)
                attention_spread(d_value + first_key * s.value_width, weights, dy, count,
                                 s.key_heads * s.value_width, s.value_width, 1);
        }
    }
}

/* Turns each pair (a, b) of a row into (a * cos - b * sin, b * cos + a * sin), and copies the rest.
 * Pair i is elements 2i and 2i + 1 if interleaved, and otherwise i and pairs + i. x is [...,
 * sequence, heads, width], and the tables [sequence, pairs]. y may be x. */
static void rotate_pairs(const real *x, const real *cosines, const real *sines, real *y, long rows,
                         long sequence, long heads, long width, long pairs, bool interleaved) {
    for (long row = 0; row < rows; row++) {
        const long angles = row / heads % sequence * pairs;
        for (long i = 0; i < pairs; i++) {
            const long at = row * width + (interleaved ? 2 * i : i), gap = interleaved ? 1 : pairs;
            const real a = x[at], b = x[at + gap];
            y[at] = a * cosines[angles + i] - b * sines[angles + i];
            y[at + gap] = b * cosines[angles + i] + a * sines[angles + i];
        }
        for (long i = 2 * pairs; i < width; i++)
            y[row * width + i] = x[row * width + i];
    }
}

/* cache[o, position + row, :] = x[o, row, :], for x [outer, rows, inner] and a cache [outer,
 * capacity, inner]. */
static void store_in_cache(const item *x, const integer *position, item *cache, long outer,
                           long rows, long capacity, long inner) {
    for (long o = 0; o < outer; o++)
        memcpy(cache + (o * capacity + (long)*position) * inner, x + o * rows * inner,
               (size_t)(rows * inner) * sizeof(item));
}
