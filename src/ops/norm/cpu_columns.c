/* Norms whose channels interleave. A sample is a matrix, cut into chunks of rows. A pass sums each
 * chunk's columns, those sums are merged per channel, and a second pass writes the result. */
#include <math.h>
#include <string.h>

#include "ops/norm/cpu_job.h"

/* One sample, seen as a matrix of `size` elements in rows of `width`. Threads take chunks of its
 * rows. `pitch` is the length of a row of terms or of sums. */
typedef struct matrix {
    int64_t period; /* the elements after which the channels repeat */
    int64_t width;  /* a whole number of periods, so that few channels still fill vectors */
    int64_t pitch, size, chunk_size, chunks;
} matrix;

static matrix matrix_of(const wf_norm_layout *layout) {
    enum { NARROW = 64, LARGE = 1 << 16, WIDE = 512, LEAST_ROWS = 32, MOST_ROWS = 512 };
    matrix m = {.period = layout->channels * layout->inner};
    m.size = layout->outer * m.period;
    m.width = m.period;
    /* Long rows pay for their set-up once there are many of them. */
    const int64_t least = m.size >= LARGE ? WIDE / 2 : NARROW;
    while ((m.width < least || (m.width % WF_NORM_LINE && m.width < WIDE)) &&
           m.width * LEAST_ROWS <= m.size)
        m.width *= 2;
    /* An odd number of lines, so that the terms do not compete for one cache set. */
    m.pitch = wf_round_up(m.width, WF_NORM_LINE) | WF_NORM_LINE;
    const int64_t rows = wf_max(wf_max(WF_NORM_GRAIN, m.size / 32) / m.width, LEAST_ROWS);
    m.chunk_size = wf_min(wf_round_up(rows, 8), MOST_ROWS) * m.width;
    m.chunks = wf_divide_up(m.size, m.chunk_size);
    return m;
}

/* The work on one sample. */
typedef struct sweep {
    const wf_norm_job *job;
    const wf_norm_column_kernels *kernels;
    matrix matrix;
    int64_t sample;
    double *totals;   /* [2][pitch] */
    wf_scalar *terms; /* [WF_TERMS][pitch] */
    wf_scalar *sums;  /* [chunks][2][pitch] */
    wf_norm_strip_kernel *kernel;
    bool summing;
} sweep;

size_t wf_norm_columns_spare_bytes(const wf_norm_layout *layout) {
    const matrix m = matrix_of(layout);
    return (size_t)m.pitch *
           (2 * sizeof(double) + (size_t)(WF_TERMS + 2 * m.chunks) * sizeof(wf_scalar));
}

/* Runs the sweep's kernel on each chunk: on its whole rows, and then on a short last one. */
static void run_chunks(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const sweep *s = argument;
    const matrix *m = &s->matrix;
    (void)worker;
    for (int64_t chunk = begin; chunk < end; chunk++) {
        const int64_t size = wf_min(m->chunk_size, m->size - chunk * m->chunk_size);
        wf_norm_strip strip = {.first = s->sample * m->size + chunk * m->chunk_size,
                               .rows = size / m->width,
                               .length = m->width,
                               .stride = m->width,
                               .terms = s->terms,
                               .sums = s->sums + 2 * chunk * m->pitch,
                               .pitch = m->pitch};
        if (s->summing)
            memset(strip.sums, 0, 2 * (size_t)m->pitch * sizeof(wf_scalar));
        s->kernel(s->job, &strip);
        strip.first += strip.rows * m->width;
        strip.rows = 1;
        strip.length = size % m->width;
        if (strip.length)
            s->kernel(s->job, &strip);
    }
}

/* Copies the first `count` terms from each channel's first column to its others. */
static void spread_terms(const sweep *s, int count) {
    const matrix *m = &s->matrix;
    const int64_t inner = s->job->norm.layout.inner;
    for (wf_scalar *term = s->terms; term < s->terms + count * m->pitch; term += m->pitch) {
        for (int64_t first = 0; first < m->period && inner > 1; first += inner)
            for (int64_t i = 1; i < inner; i++)
                term[first + i] = term[first];
        for (int64_t done = m->period; done < m->width; done *= 2)
            memcpy(term + done, term, (size_t)done * sizeof *term);
    }
}

static void run_pass(const wf_cpu *cpu, sweep *s, wf_norm_strip_kernel *kernel, int terms,
                     bool summing) {
    spread_terms(s, terms);
    s->kernel = kernel;
    s->summing = summing;
    wf_parallel_for(cpu, s->matrix.chunks, WF_NORM_GRAIN / s->matrix.chunk_size, run_chunks, s);
}

/* Leaves the totals of each column of a period. */
static void sum_columns(const wf_cpu *cpu, sweep *s, wf_norm_strip_kernel *kernel, int terms) {
    const matrix *m = &s->matrix;
    run_pass(cpu, s, kernel, terms, true);
    s->kernels->add_rows(s->totals, s->sums, m->chunks, 2 * m->pitch);
    for (double *total = s->totals; total < s->totals + 2 * m->pitch; total += m->pitch)
        for (int64_t half = m->width / 2; half >= m->period; half /= 2)
            for (int64_t i = 0; i < half; i++)
                total[i] += total[half + i];
}

static void total_of(const sweep *s, int64_t first, int64_t columns, double sums[2]) {
    sums[0] = sums[1] = 0;
    for (int64_t column = first; column < first + columns; column++) {
        sums[0] += s->totals[column];
        sums[1] += s->totals[s->matrix.pitch + column];
    }
}

static void set_centre(const sweep *s, int64_t first, int64_t columns, wf_scalar centre) {
    for (int64_t column = first; column < first + columns; column++)
        s->terms[WF_TERM_MEAN * s->matrix.pitch + column] = centre;
}

/* For centres of 0. One whose sum is not finite stays there. */
static void move_centres_to_means(const wf_cpu *cpu, sweep *s, int64_t columns) {
    const double share = 1 / (double)s->job->set_size;
    sum_columns(cpu, s, s->kernels->sum_moments, WF_TERM_MEAN + 1);
    for (int64_t first = 0; first < s->matrix.period; first += columns) {
        double sums[2];
        total_of(s, first, columns, sums);
        set_centre(s, first, columns, isfinite(sums[0]) ? (wf_scalar)(sums[0] * share) : 0);
    }
}

/* Measures all of the sample's sets at once, and again while any is not accepted. An accepted set
 * keeps its centre, so a further pass gives it the same statistics. */
static void measure(const wf_cpu *cpu, sweep *s) {
    const wf_norm_job *job = s->job;
    const int64_t groups = job->norm.layout.groups, columns = s->matrix.period / groups;
    const int64_t first_set = s->sample * groups;
    for (int64_t group = 0; group < groups; group++)
        set_centre(s, group * columns, columns, wf_norm_guess_centre(job, first_set + group));
    const double share = 1 / (double)job->set_size;
    /* Among many sets of a few elements, some are sure to have a mean that is far from the guess.
     * Finding all the means first costs less than finishing every set twice. */
    enum { FEW_ELEMENTS = 8 };
    if (job->norm.centred && job->set_size <= FEW_ELEMENTS)
        move_centres_to_means(cpu, s, columns);
    bool accepted = false;
    for (int attempt = 1; !accepted; attempt++) {
        sum_columns(cpu, s, s->kernels->sum_moments, WF_TERM_MEAN + 1);
        accepted = true;
        for (int64_t group = 0; group < groups; group++) {
            double centre = s->terms[WF_TERM_MEAN * s->matrix.pitch + group * columns];
            double sums[2];
            total_of(s, group * columns, columns, sums);
            const double means[2] = {sums[0] * share, sums[1] * share};
            if (!wf_norm_accept_means(&job->norm, first_set + group, means, &centre, attempt)) {
                set_centre(s, group * columns, columns, (wf_scalar)centre);
                accepted = false;
            }
        }
    }
}

static void set_terms(const sweep *s) {
    const wf_norm_job *job = s->job;
    const wf_norm_layout *layout = &job->norm.layout;
    for (int64_t group = 0, channel = 0; group < layout->groups; group++)
        for (; channel < (group + 1) * job->group_size; channel++)
            wf_norm_set_terms(job, s->sample * layout->groups + group, channel,
                              s->terms + channel * layout->inner, s->matrix.pitch);
}

/* From the column sums of dy and dy * xhat, sets each channel's SLOPE and LEVEL. */
static void set_dx_terms(const sweep *s) {
    const wf_norm_job *job = s->job;
    const int64_t inner = job->norm.layout.inner;
    for (int64_t first = 0; first < job->norm.layout.channels; first += job->group_size) {
        double g_sums[2] = {0, 0};
        for (int64_t channel = first; channel < first + job->group_size; channel++) {
            double sums[2];
            total_of(s, channel * inner, inner, sums);
            wf_norm_take_sums(job, s->sample, channel, sums[0], sums[1], g_sums);
        }
        for (int64_t channel = first; channel < first + job->group_size; channel++)
            wf_norm_set_dx_terms(job, g_sums, s->terms + channel * inner, s->matrix.pitch);
    }
}

static void forward_sample(const wf_cpu *cpu, sweep *s) {
    if (!s->job->norm.fixed)
        measure(cpu, s);
    set_terms(s);
    run_pass(cpu, s, s->kernels->write_y, WF_TERM_OFFSET + 1, false);
}

static void backward_sample(const wf_cpu *cpu, sweep *s) {
    set_terms(s);
    if (wf_norm_needs_sums(s->job)) {
        sum_columns(cpu, s, s->kernels->sum_gradients, WF_TERM_SHIFT + 1);
        set_dx_terms(s);
    }
    if (s->job->norm.dx)
        run_pass(cpu, s, s->kernels->write_dx, s->job->norm.fixed ? WF_TERM_OFFSET + 1 : WF_TERMS,
                 false);
}

static void run_samples(const wf_cpu *cpu, const wf_norm_job *job, int64_t begin, int64_t end,
                        void *room) {
    sweep s = {.job = job,
               .kernels = WF_NORM_KERNELS(cpu, wf_norm_column_kernels),
               .matrix = matrix_of(&job->norm.layout),
               .totals = room};
    s.terms = (wf_scalar *)(s.totals + 2 * s.matrix.pitch);
    s.sums = s.terms + WF_TERMS * s.matrix.pitch;
    for (s.sample = begin; s.sample < end; s.sample++)
        (job->norm.y ? forward_sample : backward_sample)(cpu, &s);
}

static void run_samples_alone(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    run_samples(worker, argument, begin, end, worker->scratch);
}

/* Threads share out the samples if that keeps them busy, or else each sample's chunks. The
 * arithmetic is the same either way. */
void wf_norm_columns(const wf_cpu *cpu, const wf_norm_job *job) {
    const wf_norm_layout *layout = &job->norm.layout;
    const matrix m = matrix_of(layout);
    const bool even =
        layout->samples % cpu->threads == 0 || layout->samples > 4 * (int64_t)cpu->threads;
    if ((even || m.chunks < layout->samples) &&
        wf_norm_columns_spare_bytes(layout) <= cpu->scratch_bytes)
        wf_parallel_for(cpu, layout->samples, wf_divide_up(WF_NORM_GRAIN, m.size),
                        run_samples_alone, (void *)job);
    else
        run_samples(cpu, job, 0, layout->samples, job->spare);
}
