/* The kernels of ops/linalg/linalg.h. They work through a matrix in panels of up to 32 rows, with
 * two launches for each:
 *
 * 1. A block takes a matrix, or some columns of a right side. It finishes one row of the panel at a
 *    time, takes that row out of the panel's later ones, and its threads meet after each step.
 * 2. The whole GPU takes the panel out of the rest of the matrix, if there is any. That is most of
 *    the work, over which one block could take minutes. */
#include <float.h>
#include <math.h>
#include <utility>

#include "cuda/collective.cuh"
#include "cuda/launch.cuh"
#include "cuda/strided.cuh"
#include "ops/linalg/linalg.h"

using namespace wf;

#define FOR_BLOCK(index, count)                                                                    \
    for (int64_t index = blockIdx.x; index < (count); index += gridDim.x)

namespace {

constexpr int64_t PANEL_ROWS = 32;

/* Rows or columns `begin` to `end` - 1. */
struct Lines {
    int64_t begin, end;
};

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
template <typename T>
WF_DEVICE bool cholesky_row(T *r, int64_t n, Lines panel, int64_t k, T diagonal) {
    T *top = r + k * n + k;
    const T pivot = top[0], root = sqrt(pivot);
    __syncthreads();
    WF_BLOCK_LOOP(j, n - k) {
        top[j] = j ? top[j] / root : root;
    }
    __syncthreads();
    for_own_elements(panel.end - k - 1, n - k - 1, [=](int64_t i, int64_t j) {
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

/* Brings the largest of column k, from row k down, to row k. Returns whether it moved. */
template <typename T> WF_DEVICE bool choose_pivot(T *lu, int64_t *order, int64_t n, int64_t k) {
    Candidate best = {0, k};
    WF_BLOCK_LOOP(i, n - k) {
        best = Larger()(best, {fabs((double)lu[(k + i) * n + k]), k + i});
    }
    best = block_reduce(best, Larger());
    __syncthreads();
    WF_BLOCK_LOOP(j, n) {
        swap_values(lu[k * n + j], lu[best.row * n + j]);
    }
    if (threadIdx.x == 0)
        swap_values(order[k], order[best.row]);
    __syncthreads();
    return best.row != k;
}

/* Finishes column k of l, and returns whether its pivot could be used. */
template <typename T> WF_DEVICE bool eliminate(T *lu, int64_t n, Lines panel, int64_t k) {
    T *top = lu + k * n + k;
    double subtracted = 0;
    WF_BLOCK_LOOP(j, k) {
        subtracted += fabs(lu[k * n + j] * lu[j * n + k]);
    }
    subtracted = block_reduce(subtracted, Sum());
    const T pivot = top[0];
    WF_BLOCK_LOOP(i, n - k - 1) {
        top[(i + 1) * n] /= pivot == 0 ? 1 : pivot;
    }
    __syncthreads();
    for_own_elements(n - k - 1, panel.end - k - 1, [=](int64_t i, int64_t j) {
        top[(i + 1) * n + j + 1] -= top[(i + 1) * n] * top[j + 1];
    });
    __syncthreads();
    return !wf_is_lost_pivot(fabs(pivot), subtracted, EPSILON<T>);
}

/* The panel's rows of u, to the right of its columns. They wait until all its pivots are chosen. */
template <typename T> WF_DEVICE void finish_rows_of_u(T *lu, int64_t n, Lines panel) {
    WF_BLOCK_LOOP(j, n - panel.end) {
        T *column = lu + panel.end + j;
        for (int64_t i = panel.begin + 1; i < panel.end; i++) {
            T rest = column[i * n];
            for (int64_t k = panel.begin; k < i; k++)
                rest -= lu[i * n + k] * column[k * n];
            column[i * n] = rest;
        }
    }
}

/* The part of a matrix that a panel is taken out of. */
struct Rest {
    Lines rows, columns;
    bool is_upper_triangle;
};

} // namespace

/* x[i, j] -= sum over the panel's k of t[i, k] * x[k, j], for each (i, j) of the rest. */
template <typename T>
WF_RESIDENT_KERNEL(take_out_panel, BLOCK, 2, weft_tensor all_t, weft_tensor all_x, Lines panel,
                   Rest rest) {
    const int64_t n = wf_order_of_matrices(&all_x),
                  columns = all_x.shape.dims[all_x.shape.rank - 1];
    const int64_t down = all_t.strides[all_t.shape.rank - 2];
    const int64_t across = all_t.strides[all_t.shape.rank - 1];
    const int64_t height = rest.rows.end - rest.rows.begin,
                  width = rest.columns.end - rest.columns.begin;
    WF_GRID_LOOP(element, wf_matrix_count(&all_x) * height * width) {
        const int64_t line = quotient(element, width), index = quotient(line, height);
        const int64_t i = rest.rows.begin + line - index * height;
        const int64_t j = rest.columns.begin + element - line * width;
        if (rest.is_upper_triangle && j < i)
            continue;
        const T *t = (const T *)all_t.data + wf_matrix_start(&all_t, &all_x.shape, index);
        T *x = (T *)all_x.data + index * n * columns, result = x[i * columns + j];
#pragma unroll 4
        for (int64_t k = panel.begin; k < panel.end; k++)
            result -= t[i * down + k * across] * x[k * columns + j];
        x[i * columns + j] = result;
    }
}

template <typename T>
WF_KERNEL(cholesky, BLOCK, const T *all_a, T *all_r, int64_t count, int64_t n, Lines panel,
          FaultReporter report) {
    FOR_BLOCK(index, count) {
        const T *a = all_a + index * n * n;
        T *r = all_r + index * n * n;
        if (panel.begin == 0)
            for_own_elements(n, n, [=](int64_t i, int64_t j) {
                r[i * n + j] = j < i ? 0 : a[i * n + j] - (a[i * n + j] - a[j * n + i]) / 2;
            });
        __syncthreads();
        for (int64_t k = panel.begin; k < panel.end; k++)
            if (!cholesky_row(r, n, panel, k, a[k * n + k]) && threadIdx.x == 0)
                report(WF_INDEFINITE_MATRIX, index, k, count);
    }
}

template <typename T>
WF_RESIDENT_KERNEL(factor_lu, BLOCK, 2, const T *all_a, T *all_lu, int64_t *orders, int64_t *places,
                   T *signs, int64_t count, int64_t n, Lines panel, bool allows_singular,
                   FaultReporter report) {
    FOR_BLOCK(index, count) {
        T *lu = all_lu + index * n * n, sign = 1;
        int64_t *order = orders + index * n;
        if (panel.begin == 0) {
            WF_BLOCK_LOOP(i, n * n) {
                lu[i] = all_a[index * n * n + i];
            }
            WF_BLOCK_LOOP(i, n) {
                order[i] = i;
            }
        }
        __syncthreads();
        for (int64_t k = panel.begin; k < panel.end; k++) {
            sign = choose_pivot(lu, order, n, k) ? -sign : sign;
            if (!eliminate(lu, n, panel, k) && !allows_singular && threadIdx.x == 0)
                report(WF_SINGULAR_MATRIX, index, k, count);
        }
        finish_rows_of_u(lu, n, panel);
        WF_BLOCK_LOOP(i, n) {
            places[index * n + order[i]] = i;
        }
        if (threadIdx.x == 0)
            signs[index] = panel.begin == 0 ? sign : sign * signs[index];
    }
}

/* A block takes up to WARP columns of one system. An upper triangle's rows are solved from the last
 * up, and `panel` counts them in that order. */
template <typename T>
WF_RESIDENT_KERNEL(solve_triangular, BLOCK, 2, weft_tensor all_t, weft_tensor all_b,
                   weft_tensor all_x, wf_triangle_attributes triangle, int64_t strips, Lines panel,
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
        if (panel.begin == 0)
            for_own_elements(
                n, width, [=](int64_t i, int64_t c) { x[i * columns + c] = b[i * columns + c]; });
        for (int64_t solved = panel.begin; solved < panel.end; solved++) {
            const int64_t k = triangle.upper ? n - 1 - solved : solved;
            const int64_t later = triangle.upper ? n - panel.end : k + 1;
            const T divisor = triangle.unit_diagonal ? 1 : t[k * (down + across)];
            if (divisor == 0 && threadIdx.x == 0)
                report(WF_SINGULAR_MATRIX, index, k, count);
            __syncthreads();
            WF_BLOCK_LOOP(c, width) {
                x[k * columns + c] /= divisor;
            }
            __syncthreads();
            for_own_elements(panel.end - 1 - solved, width, [=](int64_t i, int64_t c) {
                x[(later + i) * columns + c] -=
                    t[(later + i) * down + k * across] * x[k * columns + c];
            });
        }
    }
}

/* Calls function(T(), panel) for each panel of x. A matrix with no rows has one panel. */
template <typename Function>
static weft_status for_panels(const weft_tensor *x, Function function) {
    const int64_t n = wf_order_of_matrices(x);
    for (int64_t begin = 0; begin == 0 || begin < n; begin += PANEL_ROWS) {
        const Lines panel = {begin, wf_min(begin + PANEL_ROWS, n)};
        WF_TRY(x->dtype == WEFT_F64 ? function(double(), panel) : function(float(), panel));
    }
    return WEFT_OK;
}

static Grid grid_of(const weft_compute_context *context, int64_t pieces, int64_t elements) {
    const int threads = power_of_two_for(wf_max(elements, WARP), BLOCK);
    return {blocks_for(context, pieces, threads), (unsigned)threads};
}

template <typename T>
static weft_status launch_rest(const weft_compute_context *context, const weft_tensor &t,
                               const weft_tensor &x, Lines panel, const Rest &rest) {
    const int64_t count = wf_matrix_count(&x) * (rest.rows.end - rest.rows.begin) *
                          (rest.columns.end - rest.columns.begin);
    return launch(context, take_out_panel<T>, grid_for(context, count), t, x, panel, rest);
}

static weft_status launch_cholesky(weft_compute_context *context) {
    const weft_tensor *a = context->inputs[WF_LINALG_A], *r = context->outputs[0];
    const int64_t count = wf_matrix_count(a), n = wf_order_of_matrices(a);
    weft_tensor transposed = *r;
    std::swap(transposed.strides[r->shape.rank - 2], transposed.strides[r->shape.rank - 1]);
    return for_panels(r, [&](auto type, Lines panel) {
        using T = decltype(type);
        WF_TRY(launch(context, cholesky<T>, grid_of(context, count, n * n), elements<const T>(a),
                      elements<T>(r), count, n, panel, fault_reporter(context)));
        return launch_rest<T>(context, transposed, *r, panel,
                              {{panel.end, n}, {panel.end, n}, true});
    });
}

static weft_status launch_lu(weft_compute_context *context) {
    const weft_tensor *a = context->inputs[WF_LINALG_A], *const *out = context->outputs;
    const weft_tensor *lu = out[WF_LU_FACTORS];
    const int64_t count = wf_matrix_count(a), n = wf_order_of_matrices(a);
    const bool allows_singular = attributes<wf_lu_attributes>(context).allows_singular;
    return for_panels(lu, [&](auto type, Lines panel) {
        using T = decltype(type);
        WF_TRY(launch(context, factor_lu<T>, grid_of(context, count, n * n), elements<const T>(a),
                      elements<T>(lu), elements<int64_t>(out[WF_LU_ORDER]),
                      elements<int64_t>(out[WF_LU_PLACES]), elements<T>(out[WF_LU_SIGN]), count, n,
                      panel, allows_singular, fault_reporter(context)));
        return launch_rest<T>(context, *lu, *lu, panel, {{panel.end, n}, {panel.end, n}, false});
    });
}

static weft_status launch_solve_triangular(weft_compute_context *context) {
    const weft_tensor *t = context->inputs[WF_LINALG_A], *x = context->outputs[0];
    const auto &triangle = attributes<wf_triangle_attributes>(context);
    const int64_t n = wf_order_of_matrices(x), columns = x->shape.dims[x->shape.rank - 1];
    const int64_t strips = wf_divide_up(columns, WARP);
    const Grid grid = grid_of(context, wf_matrix_count(x) * strips, n * wf_min(columns, WARP));
    const auto rows_of = [&](Lines solved) {
        return triangle.upper ? Lines{n - solved.end, n - solved.begin} : solved;
    };
    return for_panels(x, [&](auto type, Lines panel) {
        using T = decltype(type);
        WF_TRY(launch(context, solve_triangular<T>, grid, *t, *context->inputs[WF_LINALG_B], *x,
                      triangle, strips, panel, fault_reporter(context)));
        return launch_rest<T>(context, *t, *x, rows_of(panel),
                              {rows_of({panel.end, n}), {0, columns}, false});
    });
}

extern "C" const wf_cuda_kernel wf_cuda_linalg_kernels[] = {
    {"cholesky", launch_cholesky},
    {"lu", launch_lu},
    {"solve_triangular", launch_solve_triangular},
    {}};
