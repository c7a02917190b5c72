/* Attention without the whole matrix of scores. A band is a few consecutive queries of one head,
 * and it is scored against one block of keys at a time.
 *
 * 1. The forward pass keeps a running softmax for each query: the largest score so far, the sum of
 *    exp(score - largest), and the values weighted by those exponentials. When a block raises the
 *    largest score, the other two are rescaled.
 * 2. The backward pass computes each block's weights again, from the saved statistics.
 * 3. A key that is masked has the weight 0, and must not affect the result even if it holds a NaN
 *    or an infinity. A matrix product would turn 0 times such a number into NaN, in a whole column
 *    of its result. So one row of the result is checked, and only if that is not finite is the work
 *    done again, by slower products that skip zero weights.
 * 4. One thread computes all of a band, and all the gradients of a head of keys, so threads do not
 *    change the result. */
#include "ops/attention/cpu.h"

#include <math.h>
#include <string.h>

#include "base/require.h"
#include "base/shape.h"
#include "cpu/simd/gemm.h"
#include "ops/attention/simd.h"

enum {
    BAND_QUERIES = 96,
    SHORT_BAND_QUERIES = 32,
    BLOCK_KEYS = 256,
    WORK_PER_THREAD = 1 << 16 /* multiply-adds */
};

typedef struct band_scratch {
    float scores[BAND_QUERIES * BLOCK_KEYS], mask[BAND_QUERIES * BLOCK_KEYS];
    float score_gradients[BAND_QUERIES * BLOCK_KEYS];
    float largest[BAND_QUERIES], sums[BAND_QUERIES], means[BAND_QUERIES];
    float rows[]; /* results; in the backward pass, then as many upstream gradients */
} band_scratch;

_Static_assert(sizeof(band_scratch) + sizeof(float) * 2 * BAND_QUERIES * WF_MAX_VALUE_WIDTH <=
                   WF_SCRATCH_BYTES - WF_GEMM_SCRATCH_BYTES,
               "the scratch is too small");

typedef struct attention_job {
    const wf_attention *attention;
    const wf_attention_gradients *gradients;
    int64_t batches, heads, key_heads, queries, keys, width, value_width;
    int64_t band_queries, bands; /* of a head */
} attention_job;

/* Some queries of one head, on one thread. */
typedef struct query_band {
    const attention_job *job;
    wf_cpu cpu;
    band_scratch *scratch;
    int64_t rows_stride;
    int64_t batch, head, key_head, first, rows;
    int64_t number; /* of its first row, counting through [..., heads, queries] */
    int64_t keys;   /* that its last row sees */
    wf_matrix query, key, value;
    bool skips_zeros;
} query_band;

static attention_job job_of(const wf_attention *attention) {
    const weft_shape *query = &attention->query->shape, *value = &attention->value->shape;
    const int64_t axis = query->rank - 3;
    attention_job job = {.attention = attention,
                         .batches = wf_count_between(query, 0, axis),
                         .heads = query->dims[axis + 1],
                         .key_heads = value->dims[axis + 1],
                         .queries = query->dims[axis],
                         .keys = value->dims[axis],
                         .width = query->dims[axis + 2],
                         .value_width = value->dims[axis + 2]};
    /* A causal band computes some scores that only its last rows see. Fewer rows waste less, which
     * matters when there are few keys. */
    const bool is_short = attention->causal && attention->filled <= BLOCK_KEYS;
    job.band_queries = is_short ? SHORT_BAND_QUERIES : BAND_QUERIES;
    job.bands = wf_divide_up(job.queries, job.band_queries);
    WF_REQUIRE(job.value_width <= WF_MAX_VALUE_WIDTH && attention->filled <= job.keys);
    WF_REQUIRE(job.heads == 0 || job.heads % job.key_heads == 0);
    return job;
}

/* Where the band's batch starts in a tensor whose batch axes may broadcast. */
static int64_t batch_offset(const query_band *band, const weft_tensor *tensor) {
    const weft_shape *shape = &band->job->attention->query->shape;
    int64_t offset = 0, batch = band->batch;
    for (int64_t place = 4; place < shape->rank; place++) {
        const int64_t dim = shape->dims[shape->rank - place];
        offset += batch % dim * wf_stride_from_end(tensor, place);
        batch /= dim;
    }
    return offset + batch * wf_stride_from_end(tensor, wf_max(shape->rank, 4));
}

/* One head of a [..., sequence, heads, width] tensor, from `row` on. */
static wf_matrix head_of(const query_band *band, const weft_tensor *tensor, int64_t head,
                         int64_t row) {
    const int64_t *strides = tensor->strides + tensor->shape.rank - 3;
    const int64_t offset = batch_offset(band, tensor) + row * strides[0] + head * strides[1];
    return (wf_matrix){wf_element(tensor->data, tensor->dtype, offset), tensor->dtype, strides[0],
                       strides[2]};
}

static query_band band_on(const attention_job *job, const wf_cpu *worker) {
    query_band band = {.job = job, .cpu = *worker};
    band.scratch = wf_take_scratch(&band.cpu, WF_SCRATCH_BYTES - WF_GEMM_SCRATCH_BYTES);
    band.rows_stride = wf_round_up(job->value_width, 16);
    return band;
}

/* Points `band` at the band of that number, counting through [..., heads, bands]. */
static void move_to(query_band *band, int64_t number) {
    const attention_job *job = band->job;
    const wf_attention *attention = job->attention;
    const int64_t head = number / job->bands;
    band->batch = head / job->heads;
    band->head = head % job->heads;
    band->key_head = band->head / (job->heads / job->key_heads);
    band->first = number % job->bands * job->band_queries;
    band->rows = wf_min(job->band_queries, job->queries - band->first);
    band->number = head * job->queries + band->first;
    band->keys = attention->filled;
    if (attention->causal)
        band->keys = wf_min(band->keys, attention->position + band->first + band->rows);
    band->query = head_of(band, attention->query, band->head, band->first);
    band->key = head_of(band, attention->key, band->key_head, 0);
    band->value = head_of(band, attention->value, band->key_head, 0);
}

static wf_matrix floats_at(const float *data, int64_t row_stride) {
    return (wf_matrix){data, WEFT_F32, row_stride, 1};
}

/* c = a b, or c += a b, where a is [m, k], b is [k, n], and c is f32 with dense rows. */
static void multiply(const query_band *band, wf_matrix c, wf_matrix a, wf_matrix b, int64_t m,
                     int64_t n, int64_t k, bool accumulate) {
    const wf_product product = {
        m, n, k, a, b, (void *)c.data, WEFT_F32, c.row_stride, .accumulate = accumulate};
    wf_gemm(&band->cpu, &product);
}

/* As multiply(), except that a zero in `a` adds nothing, whatever it would multiply. `a` is f32,
 * and k is at most BLOCK_KEYS. */
static void multiply_skipping_zeros(const query_band *band, wf_matrix c, wf_matrix a, wf_matrix b,
                                    int64_t m, int64_t n, int64_t k, bool accumulate) {
    WF_REQUIRE(k <= BLOCK_KEYS && a.dtype == WEFT_F32);
    enum { STRIP = 32 };
    float *strip = (float *)band->cpu.scratch; /* k rows of b */
    for (int64_t column = 0; column < n; column += STRIP) {
        const int64_t columns = wf_min(STRIP, n - column);
        const wf_matrix part = wf_matrix_from(b, 0, column);
        memset(strip, 0, (size_t)k * STRIP * sizeof *strip);
        WF_KERNELS(&band->cpu, wf_packing_kernels)->pack(strip, STRIP, &part, k, columns);
        for (int64_t i = 0; i < m; i++) {
            float sums[STRIP] = {0}, *row = (float *)c.data + i * c.row_stride + column;
            for (int64_t step = 0; step < k; step++) {
                const float weight =
                    ((const float *)a.data)[i * a.row_stride + step * a.column_stride];
                if (weight == 0)
                    continue;
                for (int j = 0; j < STRIP; j++)
                    sums[j] += weight * strip[step * STRIP + j];
            }
            for (int64_t j = 0; j < columns; j++)
                row[j] = accumulate ? row[j] + sums[j] : sums[j];
        }
    }
}

/* As multiply(), for a block `a` of weights or of their gradients. */
static void weigh(const query_band *band, wf_matrix c, wf_matrix a, wf_matrix b, int64_t m,
                  int64_t n, int64_t k, bool accumulate) {
    (band->skips_zeros ? multiply_skipping_zeros : multiply)(band, c, a, b, m, n, k, accumulate);
}

static bool has_non_finite(const float *row, int64_t width) {
    int found = 0;
    for (int64_t j = 0; j < width; j++)
        found |= !isfinite(row[j]);
    return found;
}

/* Copies the block's part of the mask into scratch, as floats to add to the scores. */
static void pack_mask(const query_band *band, int64_t first_key, const wf_scores *scores) {
    const weft_tensor *mask = band->job->attention->mask;
    const int64_t offset = batch_offset(band, mask) + band->head * wf_stride_from_end(mask, 3);
    const wf_matrix whole = {wf_element(mask->data, mask->dtype, offset), mask->dtype,
                             wf_stride_from_end(mask, 2), wf_stride_from_end(mask, 1)};
    const wf_matrix block = wf_matrix_from(whole, band->first, first_key);
    if (mask->dtype == WEFT_BOOL)
        WF_KERNELS(&band->cpu, wf_attention_kernels)
            ->pack_bools(band->scratch->mask, scores->stride, &block, band->rows, scores->columns);
    else
        WF_KERNELS(&band->cpu, wf_packing_kernels)
            ->pack(band->scratch->mask, scores->stride, &block, band->rows, scores->columns);
}

/* scores = query key', [band's rows, up to BLOCK_KEYS], for the keys from `first_key` on. The
 * vector kernels apply the scale and the mask as they read them. */
static wf_scores score_block(const query_band *band, int64_t first_key) {
    const wf_attention *attention = band->job->attention;
    const int64_t columns = wf_min(BLOCK_KEYS, band->keys - first_key);
    /* Clamped, so that the kernels can count in 32 bits. */
    const int64_t diagonal = wf_min(attention->position + band->first - first_key, columns);
    const wf_scores scores = {.data = band->scratch->scores,
                              .rows = band->rows,
                              .columns = columns,
                              .stride = wf_round_up(columns, 16),
                              .scale = attention->scale,
                              .mask = attention->mask ? band->scratch->mask : NULL,
                              .diagonal = attention->causal ? diagonal : columns,
                              .dropout = attention->drops ? &attention->dropout : NULL,
                              .first_index = band->number * band->job->keys + first_key,
                              .row_indices = band->job->keys};
    multiply(band, floats_at(scores.data, scores.stride), band->query,
             wf_transposed(wf_matrix_from(band->key, first_key, 0)), band->rows, columns,
             band->job->width, false);
    if (attention->mask)
        pack_mask(band, first_key, &scores);
    return scores;
}

/* results = the sum over the blocks of exp(scores - largest) value. The first block runs even if
 * there are no keys, so that the results are set. */
static void add_up_values(const query_band *band, const wf_running_softmax *softmax) {
    for (int64_t key = 0; key == 0 || key < band->keys; key += BLOCK_KEYS) {
        const wf_scores scores = score_block(band, key);
        WF_KERNELS(&band->cpu, wf_attention_kernels)->exponentiate(&scores, softmax, key == 0);
        weigh(band, floats_at(softmax->results, softmax->results_stride),
              floats_at(scores.data, scores.stride), wf_matrix_from(band->value, key, 0),
              band->rows, band->job->value_width, scores.columns, key > 0);
    }
}

static void attend_band(query_band *band) {
    const wf_attention *attention = band->job->attention;
    const wf_attention_kernels *kernels = WF_KERNELS(&band->cpu, wf_attention_kernels);
    const wf_running_softmax softmax = {band->scratch->largest, band->scratch->sums,
                                        band->scratch->rows, band->rows_stride};
    band->skips_zeros = false;
    add_up_values(band, &softmax);
    band->skips_zeros = has_non_finite(softmax.results, band->job->value_width);
    if (band->skips_zeros)
        add_up_values(band, &softmax);
    const wf_matrix result = head_of(band, attention->result, band->head, band->first);
    kernels->normalize(&softmax, &result, band->rows, band->job->value_width,
                       attention->statistics ? attention->statistics + 2 * band->number : NULL);
}

static void attend_bands(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    query_band band = band_on(argument, worker);
    for (int64_t number = begin; number < end; number++) {
        move_to(&band, number);
        attend_band(&band);
    }
}

/* How many items of `queries` rows repay a thread. */
static int64_t grain_for(const attention_job *job, int64_t queries) {
    const int64_t work = job->attention->filled * (job->width + job->value_width + 16);
    return WORK_PER_THREAD / wf_max(queries, 4) / (work + 1) + 1;
}

void wf_attend(const wf_cpu *cpu, const wf_attention *attention) {
    attention_job job = job_of(attention);
    wf_parallel_for(cpu, job.batches * job.heads * job.bands,
                    grain_for(&job, wf_min(job.queries, job.band_queries)), attend_bands, &job);
}

/* The softmax's gradient needs, for each row, the mean of upstream value' under the weights. That
 * equals upstream . result, which takes no pass over the keys. */
static void find_means(const query_band *band, const wf_matrix *upstream) {
    const int64_t width = band->job->value_width, stride = band->rows_stride;
    const wf_packing_kernels *packing = WF_KERNELS(&band->cpu, wf_packing_kernels);
    const wf_matrix result = head_of(band, band->job->attention->result, band->head, band->first);
    float *results = band->scratch->rows, *upstreams = results + band->rows * stride;
    packing->pack(results, stride, &result, band->rows, width);
    packing->pack(upstreams, stride, upstream, band->rows, width);
    WF_KERNELS(&band->cpu, wf_attention_kernels)
        ->dot_rows(band->scratch->means, results, upstreams, band->rows, width, stride);
}

/* Adds the share of one block of keys to the gradients. cpu.h has the formulas. */
static void differentiate_block(const query_band *band, wf_matrix upstream, int64_t key) {
    const attention_job *job = band->job;
    const wf_attention_gradients *wanted = job->gradients;
    const wf_scores scores = score_block(band, key);
    const wf_score_gradients gradients = {
        .data = band->scratch->score_gradients,
        .statistics = job->attention->statistics + 2 * band->number,
        .means = band->scratch->means,
        .mask = wanted->mask ? (float *)wanted->mask->data + scores.first_index : NULL,
        .mask_stride = job->keys};
    const wf_matrix weights = floats_at(scores.data, scores.stride);
    const wf_matrix d_scores = floats_at(gradients.data, scores.stride);
    multiply(band, d_scores, upstream, wf_transposed(wf_matrix_from(band->value, key, 0)),
             band->rows, scores.columns, job->value_width, false);
    WF_KERNELS(&band->cpu, wf_attention_kernels)->differentiate(&scores, &gradients);
    if (wanted->value)
        weigh(band, head_of(band, wanted->value, band->key_head, key), wf_transposed(weights),
              upstream, scores.columns, job->value_width, band->rows, true);
    if (wanted->key)
        weigh(band, head_of(band, wanted->key, band->key_head, key), wf_transposed(d_scores),
              band->query, scores.columns, job->width, band->rows, true);
    if (wanted->query)
        weigh(band, head_of(band, wanted->query, band->head, band->first), d_scores,
              wf_matrix_from(band->key, key, 0), band->rows, job->width, scores.columns, key > 0);
}

static void differentiate_band(const query_band *band) {
    const attention_job *job = band->job;
    const wf_matrix upstream = head_of(band, job->gradients->upstream, band->head, band->first);
    if (job->gradients->mask)
        memset((float *)job->gradients->mask->data + band->number * job->keys, 0,
               (size_t)(band->rows * job->keys) * sizeof(float));
    find_means(band, &upstream);
    for (int64_t key = 0; key == 0 || key < band->keys; key += BLOCK_KEYS)
        differentiate_block(band, upstream, key);
}

static void clear_head(const query_band *band, const weft_tensor *gradient, int64_t width) {
    if (!gradient)
        return;
    const wf_matrix head = head_of(band, gradient, band->key_head, 0);
    for (int64_t row = 0; row < band->job->keys; row++)
        memset((float *)head.data + row * head.row_stride, 0, (size_t)width * sizeof(float));
}

static bool row_has_non_finite(const query_band *band, const weft_tensor *gradient, int64_t head,
                               int64_t row) {
    return gradient && wf_count(&gradient->shape) > 0 &&
           has_non_finite(head_of(band, gradient, head, row).data,
                          gradient->shape.dims[gradient->shape.rank - 1]);
}

/* A group is one head of keys with all the heads of queries that share it. Returns whether any of
 * its gradients is not finite. Every band adds to the first key's row, so that row is the one to
 * check. */
static bool differentiate_group(query_band *band, int64_t group) {
    const attention_job *job = band->job;
    const wf_attention_gradients *wanted = job->gradients;
    const int64_t group_bands = job->heads / job->key_heads * job->bands;
    band->batch = group / job->key_heads;
    band->key_head = group % job->key_heads;
    clear_head(band, wanted->key, job->width);
    clear_head(band, wanted->value, job->value_width);
    bool non_finite = false;
    for (int64_t i = 0; i < group_bands; i++) {
        move_to(band, group * group_bands + i);
        differentiate_band(band);
        non_finite |= row_has_non_finite(band, wanted->query, band->head, band->first);
    }
    return non_finite || row_has_non_finite(band, wanted->key, band->key_head, 0) ||
           row_has_non_finite(band, wanted->value, band->key_head, 0);
}

/* One thread takes all the queries of a head of keys, so its gradients add up in a fixed order. */
static void differentiate_groups(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    query_band band = band_on(argument, worker);
    for (int64_t group = begin; group < end; group++) {
        band.skips_zeros = false;
        band.skips_zeros = differentiate_group(&band, group);
        if (band.skips_zeros)
            differentiate_group(&band, group);
    }
}

void wf_attend_backward(const wf_cpu *cpu, const wf_attention *attention,
                        const wf_attention_gradients *gradients) {
    attention_job job = job_of(attention);
    job.gradients = gradients;
    const int64_t groups = job.batches * job.key_heads;
    if (groups == 1) /* then the matrix products get the threads */
        differentiate_groups(&job, 0, 1, cpu);
    else
        wf_parallel_for(cpu, groups, grain_for(&job, 2 * job.queries), differentiate_groups, &job);
}
