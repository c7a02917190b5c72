#include "ops/norm/reference.h"

#include "ops/norm/parts.h"

static bool is_trailing(const norm_spec *spec) {
    return spec->kind == WEFT_LAYER_NORM || spec->kind == WEFT_RMS_NORM;
}

static int trailing_axes(const norm_spec *spec) {
    return spec->axes ? spec->axes : 1;
}

weft_norm_options norm_options(const norm_spec *spec) {
    weft_norm_options options = WEFT_NORM_DEFAULTS;
    options.axes = spec->axes;
    options.channels_last = spec->channels_last;
    options.frozen = spec->frozen;
    return options;
}

weft_shape norm_parameter_shape(const norm_spec *spec, weft_shape x) {
    if (!is_trailing(spec))
        return WEFT_SHAPE(x.dims[spec->channels_last ? x.rank - 1 : 1]);
    weft_shape shape = {trailing_axes(spec), {0}};
    memcpy(shape.dims, x.dims + x.rank - shape.rank, (size_t)shape.rank * sizeof *shape.dims);
    return shape;
}

weft_shape norm_mean_shape(const norm_spec *spec, weft_shape x) {
    const int64_t channels = norm_parameter_shape(spec, x).dims[0];
    if (spec->kind == WEFT_BATCH_NORM)
        return WEFT_SHAPE(channels);
    if (!is_trailing(spec))
        return WEFT_SHAPE(x.dims[0], spec->kind == WEFT_GROUP_NORM ? spec->groups : channels);
    x.rank -= trailing_axes(spec);
    return x;
}

/* A fused ReLU has no public builder: it is for rewrites to put in place. */
static weft_value *rectified(weft_graph *graph, const weft_value *y) {
    const wf_node *node = y->node;
    wf_norm_attributes attributes = *(const wf_norm_attributes *)node->attributes;
    attributes.rectified = 1;
    return wf_apply(graph, node->op, (weft_values){node->inputs, (size_t)node->input_count},
                    &attributes, NULL);
}

weft_value *norm_build(weft_graph *graph, const norm_spec *spec, weft_value *x, weft_value *scale,
                       weft_value *bias, weft_value *const *running) {
    const weft_norm_options options = norm_options(spec);
    weft_value *mean = running ? running[0] : NULL, *variance = running ? running[1] : NULL;
    weft_value *y = NULL;
    if (spec->kind == WEFT_LAYER_NORM)
        y = weft_layer_norm(graph, x, scale, bias, &options);
    else if (spec->kind == WEFT_RMS_NORM)
        y = weft_rms_norm(graph, x, scale, bias, &options);
    else if (spec->kind == WEFT_GROUP_NORM)
        y = weft_group_norm(graph, x, spec->groups, scale, bias, &options);
    else if (spec->kind == WEFT_INSTANCE_NORM)
        y = weft_instance_norm(graph, x, scale, bias, mean, variance, &options);
    else
        y = weft_batch_norm(graph, x, scale, bias, mean, variance, &options);
    return y && spec->rectified ? rectified(graph, y) : y;
}

static int64_t size_from(const weft_shape *shape, int64_t axis) {
    int64_t size = 1;
    for (; axis < shape->rank; axis++)
        size *= shape->dims[axis];
    return size;
}

int64_t norm_channel_of(const norm_problem *p, int64_t index) {
    const weft_shape *shape = &p->shape;
    if (is_trailing(&p->spec))
        return index % size_from(shape, shape->rank - trailing_axes(&p->spec));
    if (p->spec.channels_last)
        return index % shape->dims[shape->rank - 1];
    return index / size_from(shape, 2) % shape->dims[1];
}

int64_t norm_set_of(const norm_problem *p, int64_t index) {
    const weft_shape *shape = &p->shape;
    if (is_trailing(&p->spec))
        return index / size_from(shape, shape->rank - trailing_axes(&p->spec));
    const int64_t channel = norm_channel_of(p, index), sample = index / size_from(shape, 1);
    const int64_t channels = shape->dims[p->spec.channels_last ? shape->rank - 1 : 1];
    if (p->spec.kind == WEFT_BATCH_NORM)
        return channel;
    if (p->spec.kind == WEFT_INSTANCE_NORM)
        return sample * channels + channel;
    return sample * p->spec.groups + channel * p->spec.groups / channels;
}

static int64_t set_count(const norm_problem *p) {
    return weft_shape_count(norm_mean_shape(&p->spec, p->shape));
}

void norm_measure(const norm_problem *p) {
    const int64_t count = weft_shape_count(p->shape), sets = set_count(p);
    const double size = (double)count / (double)sets;
    for (int64_t set = 0; set < sets; set++)
        p->mean[set] = p->variance[set] = 0;
    for (int64_t i = 0; i < count && p->spec.kind != WEFT_RMS_NORM; i++)
        p->mean[norm_set_of(p, i)] += p->x[i];
    for (int64_t set = 0; set < sets && count; set++)
        p->mean[set] /= size;
    for (int64_t i = 0; i < count; i++) {
        const int64_t set = norm_set_of(p, i);
        p->variance[set] += (p->x[i] - p->mean[set]) * (p->x[i] - p->mean[set]) / size;
    }
}

typedef struct element {
    int64_t set, channel;
    double deviation, xhat, scale, y;
} element;

static element element_at(const norm_problem *p, int64_t i) {
    element e = {.set = norm_set_of(p, i), .channel = norm_channel_of(p, i)};
    e.deviation = sqrt(p->variance[e.set] + NORM_EPSILON);
    e.xhat = (p->x[i] - (p->spec.kind == WEFT_RMS_NORM ? 0 : p->mean[e.set])) / e.deviation;
    e.scale = p->scale ? p->scale[e.channel] : 1;
    e.y = e.xhat * e.scale + (p->bias ? p->bias[e.channel] : 0);
    return e;
}

void norm_forward(const norm_problem *p, double *y) {
    const int64_t count = weft_shape_count(p->shape);
    for (int64_t i = 0; i < count; i++)
        y[i] = p->spec.rectified && element_at(p, i).y < 0 ? 0 : element_at(p, i).y;
}

void norm_backward(const norm_problem *p, const double *dy, double *dx, double *dscale,
                   double *dbias) {
    const int64_t count = weft_shape_count(p->shape), sets = set_count(p);
    const double size = (double)count / (double)sets;
    double(*means)[2] = calloc((size_t)sets + 1, sizeof *means);
    ck_assert(means);
    for (int64_t i = 0; i < count; i++) {
        const element e = element_at(p, i);
        const double arriving = p->spec.rectified && e.y <= 0 ? 0 : dy[i];
        dscale[e.channel] += arriving * e.xhat;
        dbias[e.channel] += arriving;
        dx[i] = arriving * e.scale / e.deviation;
        means[e.set][0] += p->spec.kind == WEFT_RMS_NORM ? 0 : dx[i] / size;
        means[e.set][1] += dx[i] * e.xhat / size;
    }
    for (int64_t i = 0; i < count && !p->spec.frozen; i++) {
        const element e = element_at(p, i);
        dx[i] -= means[e.set][0] + e.xhat * means[e.set][1];
    }
    free(means);
}
