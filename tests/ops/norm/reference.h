/* The norms by their definitions, in float64, and a builder for whichever one a test names. */
#ifndef WF_TESTS_OPS_NORM_REFERENCE_H
#define WF_TESTS_OPS_NORM_REFERENCE_H

#include "support/fixtures.h"

#define NORM_EPSILON 1e-5

typedef struct norm_spec {
    weft_norm_kind kind;
    int axes; /* 0 means 1 */
    int groups;
    bool channels_last;
    bool frozen;
    bool rectified;
} norm_spec;

weft_norm_options norm_options(const norm_spec *spec);
weft_shape norm_parameter_shape(const norm_spec *spec, weft_shape x);
weft_shape norm_mean_shape(const norm_spec *spec, weft_shape x);

/* `running` is NULL, or the mean and the variance. */
weft_value *norm_build(weft_graph *graph, const norm_spec *spec, weft_value *x, weft_value *scale,
                       weft_value *bias, weft_value *const *running);

typedef struct norm_problem {
    norm_spec spec;
    weft_shape shape;
    const double *x, *scale, *bias; /* the last two may be NULL */
    double *mean, *variance;        /* per set */
} norm_problem;

/* Which statistics, and which scale, belong to element `index`. */
int64_t norm_set_of(const norm_problem *p, int64_t index);
int64_t norm_channel_of(const norm_problem *p, int64_t index);

void norm_measure(const norm_problem *p);
void norm_forward(const norm_problem *p, double *y);
/* Adds to dscale and dbias. A frozen spec takes the statistics as constants. */
void norm_backward(const norm_problem *p, const double *dy, double *dx, double *dscale,
                   double *dbias);

#endif
