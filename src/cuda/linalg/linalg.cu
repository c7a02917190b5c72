/* The kernels of ops/linalg/linalg.h. A block takes a matrix, or some columns of a right side. It
 * finishes one row at a time, takes that row out of all the later ones, and its threads meet after
 * each of those steps. */
#include <float.h>
#include <math.h>

#include "cuda/collective.cuh"
#include "cuda/launch.cuh"
#include "ops/linalg/linalg.h"

using namespace wf;

#define FOR_OWN(index, count)                                                                      \
    for (int64_t index = threadIdx.x; index < (count); index += blockDim.x)

#define FOR_BLOCK(index, count)                                                                    \
    for (int64_t index = blockIdx.x; index < (count); index += gridDim.x)

namespace {

template <typename T> constexpr double EPSILON = sizeof(T) == 4 ? FLT_EPSILON : DBL_EPSILON;

/* A warp takes a row, unless rows are short: then each thread takes one. */
template <typename Function>
WF_DEVICE void for_own_elements(int64_t rows, int64_t columns, Function function) {
    const unsigned width = columns < WARP ? 1 : WARP;
    for (int64_t i = threadIdx.x / width; i < rows; i += blockDim.x / width)
        for (int64_t j = threadIdx.x % width; j < columns; j += width)
            function(i, j);
}

/* Finishes row k of r, and returns whether its pivot could be used. */
template <typename T> WF_DEVICE bool cholesky_row(T *r, int64_t n, int64_t k, T diagonal) {
    T *top = r + k * n + k;
    const T pivot = top[0], root = sqrt(pivot);
    __syncthreads();
    FOR_OWN(j, n - k) {
        top[j] = j ? top[j] / root : root;
    }
    __syncthreads();
    for_own_elements(n - k - 1, n - k - 1, [=](int64_t i, int64_t j) {
        if (j >= i)
            top[(i + 1) * n + j + 1] -= top[i + 1] * top[j + 1];
    });
    __syncthreads();
    return pivot > 0 && !wf_is_lost_pivot(pivot, diagonal - pivot, EPSILON<T>);
}

struct Candidate {
    double magnitude;
    int64_t row;
};

/* The first row wins a tie, as on the CPU. */
struct Larger {
    WF_DEVICE Candidate operator()(Candidate a, Candidate b) const {
        return b.magnitude > a.magnitude || (b.magnitude == a.magnitude && b.row < a.row) ? b : a;
    }
};

template <typename T> WF_DEVICE void swap_values(T &a, T &b) {
    const T kept = a;
    a = b;
    b = kept;
}

/* Brings the largest element of column k, of rows k and below, to row k. Returns whether it moved.
 */
template <typename T> WF_DEVICE bool choose_pivot(T *lu, int64_t *order, int64_t n, int64_t k) {
    Candidate best = {0, k};
    FOR_OWN(i, n - k) {
        best = Larger()(best, {fabs((double)lu[(k + i) * n + k]), k + i});
    }
    best = block_reduce(best, Larger());
    __syncthreads();
    FOR_OWN(j, n) {
        swap_values(lu[k * n + j], lu[best.row * n + j]);
    }
    if (threadIdx.x == 0)
        swap_values(order[k], order[best.row]);
    __syncthreads();
    return best.row != k;
}

/* Finishes column k of l, and returns whether its pivot could be used. */
template <typename T> WF_DEVICE bool eliminate(T *lu, int64_t n, int64_t k) {
    T *top = lu + k * n + k;
    double subtracted = 0;
    FOR_OWN(j, k) {
        subtracted += fabs(lu[k * n + j] * lu[j * n + k]);
    }
    subtracted = block_reduce(subtracted, Sum());
    const T pivot = top[0];
    FOR_OWN(i, n - k - 1) {
        top[(i + 1) * n] /= pivot == 0 ? 1 : pivot;
    }
    __syncthreads();
    for_own_elements(n - k - 1, n - k - 1, [=](int64_t i, int64_t j) {
        top[(i + 1) * n + j + 1] -= top[(i + 1) * n] * top[j + 1];
    });
    __syncthreads();
    return !wf_is_lost_pivot(fabs(pivot), subtracted, EPSILON<T>);
}

} // namespace

template <typename T>
WF_KERNEL(cholesky, BLOCK, const T *all_a, T *all_r, int64_t count, int64_t n,
          FaultReporter report) {
    FOR_BLOCK(index, count) {
        const T *a = all_a + index * n * n;
        T *r = all_r + index * n * n;
        for_own_elements(n, n, [=](int64_t i, int64_t j) {
            r[i * n + j] = j < i ? 0 : a[i * n + j] - (a[i * n + j] - a[j * n + i]) / 2;
        });
        __syncthreads();
        for (int64_t k = 0; k < n; k++)
            if (!cholesky_row(r, n, k, a[k * n + k]) && threadIdx.x == 0)
                report(WF_INDEFINITE_MATRIX, index, k, count);
    }
}

template <typename T>
WF_KERNEL(factor_lu, BLOCK, const T *all_a, T *all_lu, int64_t *orders, int64_t *places, T *signs,
          int64_t count, int64_t n, bool allows_singular, FaultReporter report) {
    FOR_BLOCK(index, count) {
        T *lu = all_lu + index * n * n, sign = 1;
        int64_t *order = orders + index * n;
        FOR_OWN(i, n * n) {
            lu[i] = all_a[index * n * n + i];
        }
        FOR_OWN(i, n) {
            order[i] = i;
        }
        __syncthreads();
        for (int64_t k = 0; k < n; k++) {
            sign = choose_pivot(lu, order, n, k) ? -sign : sign;
            if (!eliminate(lu, n, k) && !allows_singular && threadIdx.x == 0)
                report(WF_SINGULAR_MATRIX, index, k, count);
        }
        FOR_OWN(i, n) {
            places[index * n + order[i]] = i;
        }
        if (threadIdx.x == 0)
            signs[index] = sign;
    }
}

/* A block takes up to WARP columns of one system. */
template <typename T>
WF_RESIDENT_KERNEL(solve_triangular, BLOCK, 2, weft_tensor all_t, weft_tensor all_b,
                   weft_tensor all_x, wf_triangle_attributes triangle, int64_t strips,
                   FaultReporter report) {
    const int64_t count = wf_matrix_count(&all_x), n = wf_order_of_matrices(&all_x);
    const int64_t columns = all_x.shape.dims[all_x.shape.rank - 1];
    const int64_t down = all_t.strides[all_t.shape.rank - 2];
    const int64_t across = all_t.strides[all_t.shape.rank - 1];
    FOR_BLOCK(piece, count * strips) {
        const int64_t index = piece / strips, first = piece % strips * WARP;
        const int64_t width = wf_min(columns - first, WARP);
        const T *t = (const T *)all_t.data + wf_matrix_start(&all_t, &all_x.shape, index);
        const T *b = (const T *)all_b.data + wf_matrix_start(&all_b, &all_x.shape, index) + first;
        T *x = (T *)all_x.data + index * n * columns + first;
        for_own_elements(n, width,
                         [=](int64_t i, int64_t c) { x[i * columns + c] = b[i * columns + c]; });
        for (int64_t solved = 0; solved < n; solved++) {
            const int64_t k = triangle.upper ? n - 1 - solved : solved;
            const int64_t later = triangle.upper ? 0 : k + 1;
            const T divisor = triangle.unit_diagonal ? 1 : t[k * (down + across)];
            if (divisor == 0 && threadIdx.x == 0)
                report(WF_SINGULAR_MATRIX, index, k, count);
            __syncthreads();
            FOR_OWN(c, width) {
                x[k * columns + c] /= divisor;
            }
            __syncthreads();
            for_own_elements(n - 1 - solved, width, [=](int64_t i, int64_t c) {
                x[(later + i) * columns + c] -=
                    t[(later + i) * down + k * across] * x[k * columns + c];
            });
        }
    }
}

template <typename Function>
static weft_status with_f32_or_f64(weft_dtype dtype, Function function) {
    return dtype == WEFT_F64 ? function(double()) : function(float());
}

static Grid grid_of(const weft_compute_context *context, int64_t pieces, int64_t elements) {
    const int threads = power_of_two_for(wf_max(elements, WARP), BLOCK);
    return {blocks_for(context, pieces, threads), (unsigned)threads};
}

static weft_status launch_cholesky(weft_compute_context *context) {
    const weft_tensor *a = context->inputs[WF_LINALG_A];
    const int64_t count = wf_matrix_count(a), n = wf_order_of_matrices(a);
    return with_f32_or_f64(a->dtype, [&](auto type) {
        using T = decltype(type);
        return launch(context, cholesky<T>, grid_of(context, count, n * n), elements<const T>(a),
                      elements<T>(context->outputs[0]), count, n, fault_reporter(context));
    });
}

static weft_status launch_lu(weft_compute_context *context) {
    const weft_tensor *a = context->inputs[WF_LINALG_A], *const *out = context->outputs;
    const int64_t count = wf_matrix_count(a), n = wf_order_of_matrices(a);
    const bool allows_singular = attributes<wf_lu_attributes>(context).allows_singular;
    return with_f32_or_f64(a->dtype, [&](auto type) {
        using T = decltype(type);
        return launch(context, factor_lu<T>, grid_of(context, count, n * n), elements<const T>(a),
                      elements<T>(out[WF_LU_FACTORS]), elements<int64_t>(out[WF_LU_ORDER]),
                      elements<int64_t>(out[WF_LU_PLACES]), elements<T>(out[WF_LU_SIGN]), count, n,
                      allows_singular, fault_reporter(context));
    });
}

static weft_status launch_solve_triangular(weft_compute_context *context) {
    const weft_tensor *x = context->outputs[0];
    const int64_t columns = x->shape.dims[x->shape.rank - 1], strips = wf_divide_up(columns, WARP);
    const Grid grid = grid_of(context, wf_matrix_count(x) * strips,
                              wf_order_of_matrices(x) * wf_min(columns, WARP));
    return with_f32_or_f64(x->dtype, [&](auto type) {
        return launch(context, solve_triangular<decltype(type)>, grid,
                      *context->inputs[WF_LINALG_A], *context->inputs[WF_LINALG_B], *x,
                      attributes<wf_triangle_attributes>(context), strips, fault_reporter(context));
    });
}

extern "C" const wf_cuda_kernel wf_cuda_linalg_kernels[] = {
    {"cholesky", launch_cholesky},
    {"lu", launch_lu},
    {"solve_triangular", launch_solve_triangular},
    {}};
