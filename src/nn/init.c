/* The usual initialisers. For a weight [outputs, inputs, kernel...], the fan-in is inputs times the
 * kernel's size, and the fan-out is outputs times that size. The standard deviations are
 *
 *     Xavier:  gain * sqrt(2 / (fan_in + fan_out))
 *     Kaiming: gain / sqrt(fan_in) */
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

/* A rank below 2, or an unknown dimension, gives NaN, which weft_variable() refuses. */
static double fan(const weft_shape *weight, int axis) {
    if (weight->rank < 2 || weft_shape_count(*weight) < 0)
        return NAN;
    return (double)wf_max(1, weight->dims[axis] * wf_count_between(weight, 2, weight->rank));
}

static double xavier_deviation(const weft_shape *weight, double gain) {
    return gain * sqrt(2 / (fan(weight, FAN_IN_AXIS) + fan(weight, FAN_OUT_AXIS)));
}

/* The uniform distribution on [-b, b) has the standard deviation b / sqrt(3). */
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
