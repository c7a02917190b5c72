/* Norms whose channels come in runs. A thread takes a set through both of its passes. */
#include "cpu/norm_job.h"

static wf_norm_strip strip_of(const wf_norm_job *job, int64_t sample, int64_t channel,
                              const float *terms) {
    const wf_norm_layout *layout = &job->norm.layout;
    return (wf_norm_strip){.first = wf_norm_index(layout, sample, 0, channel),
                           .rows = layout->outer,
                           .length = layout->inner,
                           .stride = layout->channels * layout->inner,
                           .terms = terms,
                           .pitch = 1,
                           .ahead = job->group_size * layout->inner};
}

static void sum_strip(wf_norm_strip_kernel *kernel, const wf_norm_job *job, wf_norm_strip strip,
                      double sums[2]) {
    float found[2] = {0, 0};
    strip.sums = found;
    kernel(job, &strip);
    sums[0] = found[0];
    sums[1] = found[1];
}

static void forward_set(const wf_norm_strip_kernels *kernels, const wf_norm_job *job, int64_t set,
                        int64_t sample, int64_t first) {
    float terms[WF_TERMS] = {0};
    if (!job->norm.constant) {
        wf_norm_strip whole = strip_of(job, sample, first, terms);
        whole.length *= job->group_size;
        terms[WF_TERM_MEAN] = wf_norm_guess_centre(job, set);
        double sums[2];
        int attempt = 0;
        do
            sum_strip(kernels->sum_moments, job, whole, sums);
        while (!wf_norm_settle(job, set, sums, &terms[WF_TERM_MEAN], ++attempt));
    }
    for (int64_t channel = first; channel < first + job->group_size; channel++) {
        const wf_norm_strip strip = strip_of(job, sample, channel, terms);
        wf_norm_set_terms(job, set, channel, terms, 1);
        kernels->write_y(job, &strip);
    }
}

static void backward_set(const wf_norm_strip_kernels *kernels, const wf_norm_job *job, int64_t set,
                         int64_t sample, int64_t first) {
    const int64_t end = first + job->group_size;
    float terms[WF_TERMS] = {0};
    double pulls[2] = {0, 0};
    for (int64_t channel = first; channel < end && wf_norm_needs_sums(job); channel++) {
        double sums[2];
        wf_norm_set_terms(job, set, channel, terms, 1);
        sum_strip(kernels->sum_gradients, job, strip_of(job, sample, channel, terms), sums);
        wf_norm_take_sums(job, sample, channel, sums, pulls);
    }
    wf_norm_set_pulls(job, pulls, terms, 1);
    for (int64_t channel = first; channel < end && job->norm.dx; channel++) {
        const wf_norm_strip strip = strip_of(job, sample, channel, terms);
        wf_norm_set_terms(job, set, channel, terms, 1);
        kernels->write_dx(job, &strip);
    }
}

static void run_sets(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const wf_norm_job *job = argument;
    const wf_norm_strip_kernels *kernels = WF_KERNELS(worker, wf_norm_plane_kernels);
    const int64_t groups = job->norm.layout.groups;
    for (int64_t set = begin; set < end; set++)
        (job->norm.y ? forward_set : backward_set)(kernels, job, set, set / groups,
                                                   set % groups * job->group_size);
    if (job->stream)
        kernels->end_streams();
}

void wf_norm_planes(const wf_cpu *cpu, const wf_norm_job *job) {
    wf_parallel_for(cpu, job->sets, wf_divide_up(WF_NORM_GRAIN, job->set_size), run_sets,
                    (void *)job);
}
