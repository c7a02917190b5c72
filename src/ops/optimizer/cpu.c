/* The CPU's optimizer steps, and the global norm. Elements are updated independently, and norms are
 * taken over chunks that the shapes alone decide, so threads do not change the result. */
#include "ops/optimizer/cpu.h"

#include <math.h>
#include <string.h>

#include "base/require.h"

enum {
    ELEMENTS_PER_THREAD = 16384,
    SMALLEST_PIECE = 2048,
    CUT = 32,     /* pieces start on a cache line, in every type */
    BLOCK = 1024, /* elements converted, or summed in f32, at a time */
    LAMB_CHUNKS = 64
};

static const weft_tensor *const *slots_of(const wf_parameter_list *parameters, int64_t index) {
    return parameters->slots + index * WF_SLOTS;
}

/* How many elements the step has a gradient for. */
static int64_t length_of(const wf_parameter_list *parameters, int64_t index) {
    return wf_count(&slots_of(parameters, index)[WF_SLOT_GRADIENT]->shape);
}

static void *address(const weft_tensor *tensor, int64_t index) {
    return wf_element(tensor->data, tensor->dtype, index);
}

/* ---- The norm of a few thousand elements. Those of longer runs are joined by hypot(). ---- */

/* sum((zoom * x)^2) */
static double sum_of_squares(const wf_cpu *cpu, weft_dtype dtype, const void *data, int64_t count,
                             double zoom) {
    return WF_TYPED_KERNELS(cpu, dtype, wf_optimizer_kernels)
        ->sum_of_squares(dtype, data, count, zoom);
}

/* sqrt(sum(x * x)). If the squares overflow, or are so small that some may have been lost, a second
 * pass first multiplies the elements by a power of two that brings them into range. */
static double norm_of(const wf_cpu *cpu, weft_dtype dtype, const void *data, int64_t count) {
    const double too_small = dtype == WEFT_F64 ? 0x1p-900 : 0x1p-60;
    const double far = dtype == WEFT_F64 ? 0x1p600 : 0x1p80;
    const double sum = sum_of_squares(cpu, dtype, data, count, 1);
    const double zoom = isinf(sum) ? 1 / far : sum < too_small ? far : 1;
    return zoom == 1 ? sqrt(sum) : sqrt(sum_of_squares(cpu, dtype, data, count, zoom)) / zoom;
}

/* ---- Updating a range of one parameter ---- */

/* Updates the f32 master of a half-precision span, and rounds it into the parameter. */
static void update_through_master(const wf_optimizer_kernels *kernels, const wf_update_rule *rule,
                                  const weft_tensor *const *slots, int64_t at,
                                  wf_update_span span) {
    WF_REQUIRE(slots[WF_SLOT_MASTER] && span.count <= BLOCK);
    const weft_dtype dtype = slots[WF_SLOT_PARAMETER]->dtype;
    void *parameter = span.weights;
    float gradients[BLOCK];
    if (slots[WF_SLOT_GRADIENT]->dtype == dtype) {
        kernels->widen(gradients, dtype, span.gradients, span.count, false);
        span.gradients = gradients;
    }
    span.weights = address(slots[WF_SLOT_MASTER], at);
    kernels->widen(span.weights, dtype, parameter, span.count, true);
    kernels->update(rule, &span);
    if (!span.directions)
        kernels->narrow(dtype, parameter, span.weights, span.count);
}

typedef struct update_job {
    const wf_parameter_list *parameters;
    const wf_update_rule *rule; /* for an update */
    bool keep;                  /* for setting the accumulators */
} update_job;

/* Joins the norms of a span's weights and directions to `norms`. */
static void measure_span(const wf_cpu *cpu, const weft_tensor *const *slots, int64_t at,
                         const wf_update_span *span, double norms[2]) {
    const weft_tensor *parameter = slots[WF_SLOT_PARAMETER];
    const weft_tensor *weights = wf_is_half(parameter->dtype) ? slots[WF_SLOT_MASTER] : parameter;
    norms[0] = hypot(norms[0], norm_of(cpu, weights->dtype, address(weights, at), span->count));
    norms[1] = hypot(norms[1], norm_of(cpu, weights->dtype, span->directions, span->count));
}

/* `count` elements of parameter `index` from `at` on, with their gradients from `gradient_at` on.
 */
static wf_update_span span_of(const update_job *job, int64_t index, int64_t at, int64_t gradient_at,
                              int64_t count) {
    const weft_tensor *const *slots = slots_of(job->parameters, index);
    const wf_parameter_setting *setting = &job->parameters->settings[index];
    wf_update_span span = {
        .count = count,
        .weights = address(slots[WF_SLOT_PARAMETER], at),
        .gradients = address(slots[WF_SLOT_GRADIENT], gradient_at),
        .learning_rate = job->rule->learning_rate * setting->learning_rate_factor,
        .weight_decay = setting->weight_decay,
    };
    for (int i = 0; i < WF_MOMENTS; i++)
        if (slots[WF_SLOT_MOMENTS + i])
            span.moments[i] = address(slots[WF_SLOT_MOMENTS + i], at);
    return span;
}

/* Updates elements [begin, end) of parameter `index`, whose gradients start at `first_gradient`.
 * With `norms`, this is LAMB's first pass. */
static void update_range(const wf_cpu *cpu, const update_job *job, int64_t index, int64_t begin,
                         int64_t end, int64_t first_gradient, double *norms) {
    const weft_tensor *const *slots = slots_of(job->parameters, index);
    const weft_dtype dtype = slots[WF_SLOT_PARAMETER]->dtype;
    const wf_optimizer_kernels *kernels = WF_TYPED_KERNELS(cpu, dtype, wf_optimizer_kernels);
    const int64_t block = wf_is_half(dtype) || norms ? BLOCK : end - begin;
    union {
        float f32[BLOCK];
        double f64[BLOCK];
    } directions;
    for (int64_t at = begin; at < end; at += block) {
        wf_update_span span =
            span_of(job, index, at, first_gradient + at - begin, wf_min(block, end - at));
        span.directions = norms ? &directions : NULL;
        if (wf_is_half(dtype))
            update_through_master(kernels, job->rule, slots, at, span);
        else
            kernels->update(job->rule, &span);
        if (norms)
            measure_span(cpu, slots, at, &span, norms);
    }
}

/* Updates the rows whose sparse gradients start among the elements [begin, end). */
static void update_rows(const wf_cpu *cpu, const update_job *dense, int64_t index, int64_t begin,
                        int64_t end) {
    const wf_update_rule rule = wf_rule_for_rows(*dense->rule);
    const update_job job = {dense->parameters, &rule, false};
    const weft_tensor *const *slots = slots_of(job.parameters, index);
    const weft_shape *shape = &slots[WF_SLOT_PARAMETER]->shape;
    const int64_t width = wf_count_between(shape, 1, shape->rank),
                  first = wf_divide_up(begin, width);
    const wf_row_list list = {address(slots[WF_SLOT_ROWS], first), wf_divide_up(end, width) - first,
                              shape->dims[0]};
    const weft_dtype dtype = slots[WF_SLOT_PARAMETER]->dtype;
    if (!wf_is_half(dtype)) {
        const wf_update_span span = span_of(&job, index, 0, first * width, width);
        WF_TYPED_KERNELS(cpu, dtype, wf_optimizer_kernels)->update_rows(&rule, &span, list);
        return;
    }
    for (int64_t i = 0; i < list.count; i++)
        if ((uint64_t)list.rows[i] < (uint64_t)list.limit)
            update_range(cpu, &job, index, list.rows[i] * width, (list.rows[i] + 1) * width,
                         (first + i) * width, NULL);
}

/* ---- One parallel region over all parameters ---- */

typedef void range_function(const wf_cpu *cpu, const update_job *job, int64_t index, int64_t begin,
                            int64_t end);

typedef struct sweep {
    update_job update;
    int64_t parts;
    range_function *function;
} sweep;

static int64_t piece_start(int64_t length, int64_t piece, int64_t pieces) {
    return wf_min(length, wf_round_up(length * piece / pieces, CUT));
}

/* Thread i takes the i-th piece of each large parameter. The matrix products that read it and wrote
 * its gradient cut it the same way, so the piece is in that thread's cache. The pieces of small
 * parameters go to the threads in turn. */
static void sweep_task(void *argument, int64_t first_part, int64_t end_part, const wf_cpu *worker) {
    const sweep *job = argument;
    for (int64_t index = 0; index < job->update.parameters->count; index++) {
        const int64_t length = length_of(job->update.parameters, index);
        if (job->parts == 1) {
            job->function(worker, &job->update, index, 0, length);
            continue;
        }
        const int64_t pieces = wf_max(1, wf_min(job->parts, length / SMALLEST_PIECE));
        for (int64_t part = first_part; part < end_part; part++) {
            const int64_t piece = pieces == job->parts ? part : (part + index) % job->parts;
            if (piece < pieces)
                job->function(worker, &job->update, index, piece_start(length, piece, pieces),
                              piece_start(length, piece + 1, pieces));
        }
    }
}

static void sweep_parameters(const wf_cpu *cpu, range_function *function, update_job job) {
    int64_t total = 0;
    for (int64_t index = 0; index < job.parameters->count; index++)
        total += length_of(job.parameters, index);
    const int64_t parts = wf_max(1, wf_min(cpu->threads, total / ELEMENTS_PER_THREAD));
    wf_parallel_for(cpu, parts, 1, sweep_task, &(sweep){job, parts, function});
}

static void update_piece(const wf_cpu *cpu, const update_job *job, int64_t index, int64_t begin,
                         int64_t end) {
    if (slots_of(job->parameters, index)[WF_SLOT_ROWS])
        update_rows(cpu, job, index, begin, end);
    else
        update_range(cpu, job, index, begin, end, begin, NULL);
}

/* ---- LAMB, which needs two norms of each parameter before it can move it ---- */

typedef struct lamb_job {
    update_job update;
    int64_t index, length, chunks;
    bool measuring;
    double norms[LAMB_CHUNKS][2];
} lamb_job;

static void lamb_task(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    lamb_job *job = argument;
    for (int64_t chunk = begin; chunk < end; chunk++) {
        const int64_t start = piece_start(job->length, chunk, job->chunks);
        update_range(worker, &job->update, job->index, start,
                     piece_start(job->length, chunk + 1, job->chunks), start,
                     job->measuring ? job->norms[chunk] : NULL);
    }
}

/* weight -= rate * trust * direction, where trust = norm(weight) / norm(direction), or 1 if either
 * is 0. The first pass updates the moments and takes the norms. The second moves the weights. */
static void update_by_lamb(const wf_cpu *cpu, const wf_parameter_list *parameters, int64_t index,
                           wf_update_rule rule) {
    const int64_t length = length_of(parameters, index);
    const int64_t chunks = wf_min(LAMB_CHUNKS, wf_divide_up(length, ELEMENTS_PER_THREAD));
    lamb_job job = {{parameters, &rule, false}, index, length, chunks, true, {{0}}};
    wf_parallel_for(cpu, chunks, 1, lamb_task, &job);
    double weights = 0, direction = 0;
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
        weights = hypot(weights, job.norms[chunk][0]);
        direction = hypot(direction, job.norms[chunk][1]);
    }
    if (weights > 0 && direction > 0)
        rule.learning_rate *= weights / direction;
    job.measuring = false;
    wf_parallel_for(cpu, chunks, 1, lamb_task, &job);
}

void wf_cpu_update_parameters(const wf_cpu *cpu, const wf_parameter_list *parameters,
                              const wf_update_rule *rule) {
    WF_REQUIRE(rule->algorithm < WF_ALGORITHMS);
    if (rule->algorithm != WF_LAMB) {
        sweep_parameters(cpu, update_piece, (update_job){parameters, rule, false});
        return;
    }
    for (int64_t index = 0; index < parameters->count; index++)
        update_by_lamb(cpu, parameters, index, *rule);
}

/* ---- Accumulators ---- */

static void set_accumulator(const wf_cpu *cpu, const update_job *job, int64_t index, int64_t begin,
                            int64_t end) {
    (void)cpu;
    const weft_tensor *const *slots = slots_of(job->parameters, index);
    const weft_tensor *accumulator = slots[WF_SLOT_ACCUMULATOR];
    const size_t bytes = (size_t)((end - begin) * wf_dtype_bytes(accumulator->dtype));
    if (bytes == 0)
        return;
    void *to = address(accumulator, begin);
    if (job->keep)
        memcpy(to, address(slots[WF_SLOT_GRADIENT], begin), bytes);
    else
        memset(to, 0, bytes);
}

void wf_cpu_set_accumulators(const wf_cpu *cpu, const wf_parameter_list *parameters, bool keep) {
    sweep_parameters(cpu, set_accumulator, (update_job){parameters, NULL, keep});
}

/* ---- The global norm ---- */

typedef struct norm_job {
    const weft_tensor *const *tensors;
    double *partials;
} norm_job;

/* partials[chunk] = the chunk's norm, for chunks [begin, end), numbered through all the tensors. */
static void norm_task(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const norm_job *job = argument;
    const weft_tensor *const *tensor = job->tensors;
    for (int64_t first = 0; first < end; tensor++) {
        const int64_t length = wf_count(&(*tensor)->shape);
        const int64_t next = first + wf_divide_up(length, WF_NORM_CHUNK);
        for (int64_t chunk = wf_max(first, begin); chunk < wf_min(next, end); chunk++) {
            const int64_t at = (chunk - first) * WF_NORM_CHUNK;
            job->partials[chunk] = norm_of(worker, (*tensor)->dtype, address(*tensor, at),
                                           wf_min(WF_NORM_CHUNK, length - at));
        }
        first = next;
    }
}

double wf_cpu_global_norm(const wf_cpu *cpu, const weft_tensor *const *tensors, int64_t count,
                          double *partials) {
    int64_t chunks = 0, elements = 0;
    for (int64_t i = 0; i < count; i++) {
        const int64_t length = wf_count(&tensors[i]->shape);
        chunks += wf_divide_up(length, WF_NORM_CHUNK);
        elements += length;
    }
    const int64_t most_threads = wf_max(1, elements / ELEMENTS_PER_THREAD / 4);
    norm_job job = {.tensors = tensors};
    job.partials = partials;
    wf_parallel_for(cpu, chunks, chunks / most_threads, norm_task, &job);
    double total = 0;
    for (int64_t chunk = 0; chunk < chunks; chunk++)
        total = hypot(total, partials[chunk]);
    return total;
}
