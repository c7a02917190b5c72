/* What the norms' kernels share. A set is the elements that are normalised together: a row for
 * LayerNorm, or a channel of all samples for BatchNorm. For each element of a set:
 *
 *     xhat = (x - mean) / sqrt(variance + epsilon)        y = xhat * scale + bias
 *
 * A set's statistics are found in two passes over a copy on chip, or in registers:
 *
 * 1. The survey finds the mean roughly, and the largest distance from it.
 * 2. Those give a frame: a centre near the mean, and a power of two that brings the distances
 *    near to 1. The second pass sums the distances in that frame, and their squares. These sums
 *    are the moments, and they neither cancel nor leave the range of the type.
 *
 * The mean is kept as two numbers, its rounded value and the remainder, so x - mean stays exact
 * when the mean is far larger than the spread. */
#ifndef WF_CUDA_NORM_NORM_CUH
#define WF_CUDA_NORM_NORM_CUH

#include <float.h>

#include "cuda/floats.cuh"
#include "cuda/rows.cuh"
#include "ops/norm/norm.h"

namespace wf {

/* How many blocks of a kernel to fit on a multiprocessor. A thread keeps several numbers in
 * registers for each of its `lanes` elements, so wide packs and f64 leave room for only one. */
template <typename T> constexpr __host__ __device__ int blocks_with(int lanes) {
    return lanes > 4 || sizeof(T) == 8 ? 1 : 2;
}

/* As wf_norm in ops/norm/cpu.h. Absent tensors are NULL. */
template <typename T> struct Norm {
    wf_norm_layout layout;
    Real<T> root_epsilon;
    bool centred, fixed, rectified;
    const T *x, *addend, *dy;
    Floats scale, bias;
    Real<T> *statistics;
    T *result; /* y or dx */
    T *sum;
    Floats dscale, dbias;
};

/* ---- Measuring ---- */

/* Adds x to the first pass's results: the mean distance from a pivot, and half of the largest
 * distance. `share` is 1 over the size of the set. The pivot is one of the elements, so constant
 * data gets its mean exactly. Distances are halved so that they cannot overflow. */
template <typename R> WF_DEVICE void survey(Pair<R> &found, R x, R pivot, R share) {
    const R half = fma(x, R(0.5), R(-0.5) * pivot);
    found = {fma(half, 2 * share, found.first), fmax(found.second, fabs(half))};
}

struct MergeSurveys {
    template <typename R> WF_DEVICE Pair<R> operator()(Pair<R> a, Pair<R> b) const {
        return {a.first + b.first, fmax(a.second, b.second)};
    }
};

/* Distances are taken from `centre` and multiplied by `zoom`, a power of two. */
template <typename R> struct Frame {
    R centre, zoom;

    WF_DEVICE void add(Pair<R> &moments, R x) const {
        const R distance = (x - centre) * zoom;
        moments = {moments.first + distance, fma(distance, distance, moments.second)};
    }
};

template <typename R> WF_DEVICE Frame<R> frame_for(R centre, R largest, R root_epsilon) {
    constexpr R LIMIT = sizeof(R) == 4 ? 0x1p30 : 0x1p250, ZOOM = sizeof(R) == 4 ? 0x1p80 : 0x1p640;
    const R size = fmax(largest, root_epsilon);
    return {centre, size > LIMIT ? 1 / ZOOM : size < 1 / LIMIT ? ZOOM : 1};
}

template <typename R> struct Statistics {
    R mean, remainder, inverse, variance;
    R deviation; /* stays in range where the variance does not */
};

/* An infinite inverse would turn constant data into NaN. */
template <typename R> WF_DEVICE R finite_inverse(R inverse) {
    return sizeof(R) == 4 && inverse > FLT_MAX ? FLT_MAX : inverse;
}

/* `distance` and `square` are the means of the distances in the frame and of their squares. */
template <typename R>
WF_DEVICE Statistics<R> statistics_from(const Frame<R> &frame, R distance, R square,
                                        R root_epsilon) {
    const R unit = 1 / frame.zoom, offset = distance * unit, mean = frame.centre + offset;
    const R variance = fabs(square - distance * distance), floor = root_epsilon * frame.zoom;
    return {mean, (frame.centre - mean) + offset,
            finite_inverse(frame.zoom / sqrt(fma(floor, floor, variance))), variance * unit * unit,
            sqrt(variance) * unit};
}

template <typename R>
WF_DEVICE void store_statistics(R *parts, int64_t sets, int64_t set, const Statistics<R> &found) {
    parts[WF_NORM_MEAN * sets + set] = found.mean;
    parts[WF_NORM_REMAINDER * sets + set] = found.remainder;
    parts[WF_NORM_INVERSE * sets + set] = found.inverse;
    parts[WF_NORM_VARIANCE * sets + set] = found.variance;
}

/* ---- Applying ---- */

template <typename R> struct Standardizer {
    R mean, inverse, shift;

    WF_DEVICE R operator()(R x) const {
        return fma(x - mean, inverse, shift);
    }
};

template <typename R> WF_DEVICE Standardizer<R> standardizer_of(const Statistics<R> &found) {
    return {found.mean, found.inverse, -found.remainder * found.inverse};
}

/* Only those that standardizer_of() uses. */
template <typename R>
WF_DEVICE Statistics<R> load_statistics(const R *parts, int64_t sets, int64_t set) {
    return {parts[WF_NORM_MEAN * sets + set], parts[WF_NORM_REMAINDER * sets + set],
            parts[WF_NORM_INVERSE * sets + set], 0, 0};
}

template <typename R>
WF_DEVICE Standardizer<R> load_standardizer(const R *parts, int64_t sets, int64_t set) {
    return standardizer_of(load_statistics(parts, sets, set));
}

/* With g = dy * scale, and `gradient_means` the set's means of g and of g * xhat:
 *
 *     dx = (g - mean(g) - xhat * mean(g * xhat)) * inverse
 *
 * If the statistics are `fixed`, they do not depend on x, and dx = g * inverse. */
template <typename R>
WF_DEVICE R dx_of(R g, R xhat, R inverse, Pair<R> gradient_means, bool fixed) {
    return (fixed ? g : fma(xhat, -gradient_means.second, g - gradient_means.first)) * inverse;
}

template <typename R>
WF_DEVICE void store_gradients(Floats dbias, Floats dscale, int64_t channel, Pair<R> sums) {
    if (dbias.data)
        dbias.set(channel, sums.first);
    if (dscale.data)
        dscale.set(channel, sums.second);
}

/* Partial sums of dbias = sum(dy), followed by those of dscale = sum(dy * xhat). Each is [parts,
 * channels, chunks], and different blocks write different parts and chunks. */
template <typename R> struct Partials {
    R *data; /* NULL if they are not wanted */
    int64_t parts, channels, chunks;

    __host__ __device__ int64_t count() const {
        return parts * channels * chunks;
    }
};

/* ---- For launchers ---- */

/* Adds the partials up into the node's dbias and dscale, in a fixed order. */
template <typename R>
weft_status add_partials(const weft_compute_context *context, const Partials<R> &partials);

enum class NormForm { EMPTY, ROWS, CHANNELS };

inline wf_norm_layout layout_of(const wf_node *node) {
    return wf_norm_layout_of(static_cast<const wf_norm_attributes *>(node->attributes),
                             &node->inputs[WF_NORM_X]->tensor.shape);
}

template <NormForm FORM> bool has_form(const wf_node *node) {
    if (wf_count(&node->inputs[WF_NORM_X]->tensor.shape) == 0)
        return FORM == NormForm::EMPTY;
    const bool channels =
        wf_norm_has_channels(static_cast<const wf_norm_attributes *>(node->attributes));
    return FORM == (channels ? NormForm::CHANNELS : NormForm::ROWS);
}

template <typename T> Norm<T> describe_norm(const weft_compute_context *context, bool backward) {
    const wf_norm_attributes &given = attributes<wf_norm_attributes>(context);
    const weft_tensor *const *outputs = context->outputs;
    const weft_tensor *statistics = input(context, WF_NORM_STATISTICS);
    Norm<T> norm = {};
    norm.layout = layout_of(context->node);
    norm.root_epsilon = (Real<T>)sqrt(given.epsilon);
    norm.centred = given.kind != WEFT_RMS_NORM;
    norm.fixed = given.fixed == WF_FIXED_ALWAYS;
    norm.rectified = given.rectified != 0;
    norm.x = elements<T>(context->inputs[WF_NORM_X]);
    norm.addend = elements<T>(input(context, WF_NORM_ADDEND));
    norm.scale = floats_of(input(context, WF_NORM_SCALE));
    norm.bias = floats_of(backward && !norm.rectified ? nullptr : input(context, WF_NORM_BIAS));
    norm.statistics = elements<Real<T>>(statistics ? statistics : outputs[WF_NORM_MEASURED]);
    if (backward) {
        norm.dy = elements<T>(context->inputs[WF_NORM_DY]);
        norm.result = elements<T>(outputs[WF_NORM_DX]);
        norm.dscale = floats_of(outputs[WF_NORM_DSCALE]);
        norm.dbias = floats_of(outputs[WF_NORM_DBIAS]);
    } else {
        norm.result = elements<T>(outputs[WF_NORM_Y]);
        norm.sum = elements<T>(outputs[WF_NORM_SUM]);
    }
    return norm;
}

/* with_pack(), except that f64, which its arithmetic limits, has only the plain kernels. */
template <typename T, typename Function> weft_status with_norm_pack(bool fits, Function function) {
    if constexpr (std::is_same_v<T, double>)
        return function(std::integral_constant<int, 1>());
    else
        return with_pack<T>(fits, function);
}

} // namespace wf

#endif
