#include <math.h>

#include <weft/init.h>

#include "base/shape.h"

weft_initializer weft_init_fill(double number) {
    return (weft_initializer){WEFT_INIT_FILL, 0, number, 0, NULL};
}

weft_initializer weft_init_uniform(double low, double high) {
    return (weft_initializer){WEFT_INIT_UNIFORM, 0, low, high, NULL};
}

weft_initializer weft_init_normal(double mean, double deviation) {
    return (weft_initializer){WEFT_INIT_NORMAL, 0, mean, deviation, NULL};
}

weft_initializer weft_init_copy(const weft_tensor *tensor) {
    return (weft_initializer){WEFT_INIT_COPY, 0, 0, 0, tensor};
}

enum { FAN_OUT_AXIS, FAN_IN_AXIS };

/* NaN for a shape with no fans, which weft_variable() then refuses. */
static double fan(const weft_shape *weight, int axis) {
    if (weight->rank < 2 || weft_shape_count(*weight) < 0)
        return NAN;
    return (double)wf_max(1, weight->dims[axis] * wf_count_between(weight, 2, weight->rank));
}

static double xavier_deviation(const weft_shape *weight, double gain) {
    return gain * sqrt(2 / (fan(weight, FAN_IN_AXIS) + fan(weight, FAN_OUT_AXIS)));
}

static weft_initializer uniform_with_deviation(double deviation) {
    return weft_init_uniform(-sqrt(3) * deviation, sqrt(3) * deviation);
}

weft_initializer weft_init_xavier_uniform(weft_shape weight, double gain) {
    return uniform_with_deviation(xavier_deviation(&weight, gain));
}

weft_initializer weft_init_xavier_normal(weft_shape weight, double gain) {
    return weft_init_normal(0, xavier_deviation(&weight, gain));
}

weft_initializer weft_init_kaiming_uniform(weft_shape weight, double gain) {
    return uniform_with_deviation(gain / sqrt(fan(&weight, FAN_IN_AXIS)));
}

weft_initializer weft_init_kaiming_normal(weft_shape weight, double gain) {
    return weft_init_normal(0, gain / sqrt(fan(&weight, FAN_IN_AXIS)));
}
