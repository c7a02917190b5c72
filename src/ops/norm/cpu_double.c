/* The norms in f64: the formulas of norm.h, an element at a time. */
#include "ops/norm/cpu_job.h"

/* One channel of one sample. */
typedef struct channel_view {
    const wf_norm *norm;
    int64_t first, count;
    double mean, remainder, inverse, scale, bias;
} channel_view;

static double parameter(wf_norm_array array, int64_t channel, double otherwise) {
    return array.data ? ((const double *)array.data)[channel] : otherwise;
}

static channel_view view_of(const wf_norm *norm, int64_t sample, int64_t channel) {
    const wf_norm_layout *layout = &norm->layout;
    const int64_t sets = wf_norm_sets(layout);
    const double *statistics = (const double *)norm->statistics + sample * layout->groups +
                               channel / wf_norm_group_size(layout);
    return (channel_view){norm,
                          wf_norm_index(layout, sample, 0, channel),
                          layout->outer * layout->inner,
                          statistics[WF_NORM_MEAN * sets],
                          statistics[WF_NORM_REMAINDER * sets],
                          statistics[WF_NORM_INVERSE * sets],
                          parameter(norm->scale, channel, 1),
                          parameter(norm->bias, channel, 0)};
}

/* Channel number `member` among those of a set. */
static channel_view member_of(const wf_norm *norm, int64_t set, int64_t member) {
    const int64_t groups = norm->layout.groups;
    return view_of(norm, set / groups, set % groups * wf_norm_group_size(&norm->layout) + member);
}

static int64_t index_of(const channel_view *view, int64_t place) {
    const wf_norm_layout *layout = &view->norm->layout;
    return view->first + wf_norm_index(layout, 0, place / layout->inner, 0) + place % layout->inner;
}

static double xhat_at(const channel_view *view, int64_t index) {
    const double *x = view->norm->sum ? view->norm->sum : view->norm->x;
    return (x[index] - view->mean - view->remainder) * view->inverse;
}

static double y_at(const channel_view *view, int64_t index) {
    const double y = xhat_at(view, index) * view->scale + view->bias;
    return view->norm->rectified && y < 0 ? 0 : y;
}

static double dy_at(const channel_view *view, int64_t index) {
    const bool blocked = view->norm->rectified && y_at(view, index) <= 0;
    return blocked ? 0 : ((const double *)view->norm->dy)[index];
}

/* Adds `weight` times the channel's sums of dy and dy * xhat. */
static void add_sums(const channel_view *view, double weight, double sums[2]) {
    for (int64_t place = 0; place < view->count; place++) {
        const int64_t i = index_of(view, place);
        sums[0] += weight * dy_at(view, i);
        sums[1] += weight * dy_at(view, i) * xhat_at(view, i);
    }
}

/* y = xhat * scale + bias, over one set. */
static void forward_set(const wf_norm *norm, int64_t set) {
    const int64_t members = wf_norm_group_size(&norm->layout);
    for (int64_t i = set * members; norm->addend && i < (set + 1) * members; i++)
        ((double *)norm->sum)[i] = ((const double *)norm->x)[i] + ((const double *)norm->addend)[i];
    if (!norm->fixed)
        wf_norm_measure_exactly(norm, set);
    for (int64_t member = 0; member < members; member++) {
        const channel_view view = member_of(norm, set, member);
        for (int64_t place = 0; place < view.count; place++)
            ((double *)norm->y)[index_of(&view, place)] = y_at(&view, index_of(&view, place));
    }
}

/* dx = (g - mean(g) - xhat * mean(g * xhat)) * inverse + addend, over one set. */
static void backward_set(const wf_norm *norm, int64_t set) {
    const int64_t members = wf_norm_group_size(&norm->layout);
    double means[2] = {0, 0};
    for (int64_t member = 0; member < members && !norm->fixed; member++) {
        const channel_view view = member_of(norm, set, member);
        add_sums(&view, view.scale / (double)wf_norm_set_size(&norm->layout), means);
    }
    for (int64_t member = 0; member < members; member++) {
        const channel_view view = member_of(norm, set, member);
        for (int64_t place = 0; place < view.count; place++) {
            const int64_t i = index_of(&view, place);
            double g = dy_at(&view, i) * view.scale;
            if (!norm->fixed)
                g -= (norm->centred ? means[0] : 0) + xhat_at(&view, i) * means[1];
            ((double *)norm->dx)[i] =
                g * view.inverse + (norm->addend ? ((const double *)norm->addend)[i] : 0);
        }
    }
}

static void run_sets(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const wf_norm *norm = argument;
    (void)worker;
    for (int64_t set = begin; set < end; set++)
        (norm->y ? forward_set : backward_set)(norm, set);
}

/* dbias = sum(dy) and dscale = sum(dy * xhat), for channels [begin, end). */
static void sum_channels(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const wf_norm *norm = argument;
    (void)worker;
    for (int64_t channel = begin; channel < end; channel++) {
        double sums[2] = {0, 0};
        for (int64_t sample = 0; sample < norm->layout.samples; sample++) {
            const channel_view view = view_of(norm, sample, channel);
            add_sums(&view, 1, sums);
        }
        if (norm->dbias.data)
            ((double *)norm->dbias.data)[channel] = sums[0];
        if (norm->dscale.data)
            ((double *)norm->dscale.data)[channel] = sums[1];
    }
}

void wf_norm_in_double(const wf_cpu *cpu, const wf_norm *norm) {
    enum { GRAIN = 1024 };
    const wf_norm_layout *layout = &norm->layout;
    /* First, because dx may overwrite what these read. */
    if (norm->dscale.data || norm->dbias.data)
        wf_parallel_for(cpu, layout->channels,
                        GRAIN / (layout->samples * layout->outer * layout->inner), sum_channels,
                        (void *)norm);
    if (norm->y || norm->dx)
        wf_parallel_for(cpu, wf_norm_sets(layout), GRAIN / wf_norm_set_size(layout), run_sets,
                        (void *)norm);
}
