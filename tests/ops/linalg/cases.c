/* Input 0 is random, and each row adds a large number to one element of every matrix row, which
 * keeps it far from singular. ints[0] moves those elements off the diagonal, so that rows must be
 * swapped. */
#include "support/op_case.h"

enum { SHIFT, TRIANGLE };

static int64_t order_of(weft_shape shape) {
    return shape.dims[shape.rank - 1];
}

static double added_at(const op_case *row, int64_t i, int64_t j) {
    const int64_t n = order_of(row->inputs[0].shape);
    return (i + row->ints[SHIFT]) % n == j ? 2.0 * (double)n + 2 : 0;
}

static weft_value *matrices(op_build *b) {
    const int64_t n = order_of(b->row->inputs[0].shape);
    double *added = test_allocate((size_t)(n * n + 1), sizeof *added);
    for (int64_t i = 0; i < n * n; i++)
        added[i] = added_at(b->row, i / n, i % n);
    const weft_tensor constant =
        test_tensor(b->dtype, WEFT_SHAPE(n, n), added, (size_t)(n * n + 1));
    return weft_add(b->graph, b->in[0], weft_constant(b->graph, constant));
}

static weft_value *build_cholesky(op_build *b) {
    return weft_cholesky(b->graph, matrices(b));
}

static weft_value *build_solve(op_build *b) {
    return weft_solve(b->graph, matrices(b), b->in[1]);
}

static weft_value *build_triangular(op_build *b) {
    return weft_solve_triangular(b->graph, matrices(b), b->in[1],
                                 (weft_triangle)b->row->ints[TRIANGLE]);
}

static weft_value *build_inverse(op_build *b) {
    return weft_inverse(b->graph, matrices(b));
}

static weft_value *build_determinant(op_build *b) {
    return weft_determinant(b->graph, matrices(b));
}

static weft_value *build_log_determinant(op_build *b) {
    return weft_log_determinant(b->graph, matrices(b), &b->out[1]);
}

/* ---- References ---- */

static weft_shape batch_of(weft_shape shape) {
    shape.dims[--shape.rank] = 0;
    shape.dims[--shape.rank] = 0;
    return shape;
}

/* Copies the matrix at `index` of `batch` into `a`. */
static void read_matrix(const op_reference *r, weft_shape batch, int64_t index, double *a) {
    const int64_t n = order_of(r->in[0].shape);
    batch.dims[batch.rank++] = n;
    batch.dims[batch.rank++] = n;
    for (int64_t i = 0; i < n * n; i++)
        a[i] =
            op_broadcast_at(&r->in[0], batch, index * n * n + i) + added_at(r->row, i / n, i % n);
}

enum { MOST_ELEMENTS = 48 * 48 };

static void cholesky_reference(op_reference *r) {
    const int64_t n = order_of(r->in[0].shape);
    const weft_shape batch = batch_of(r->in[0].shape);
    double *l = op_output(r, 0, r->in[0].shape), a[MOST_ELEMENTS] = {0};
    for (int64_t index = 0; index < weft_shape_count(batch); index++, l += n * n) {
        read_matrix(r, batch, index, a);
        for (int64_t i = 0; i < n; i++)
            for (int64_t j = 0; j <= i; j++) {
                double rest = (a[i * n + j] + a[j * n + i]) / 2;
                for (int64_t k = 0; k < j; k++)
                    rest -= l[i * n + k] * l[j * n + k];
                l[i * n + j] = i == j ? sqrt(rest) : rest / l[j * n + j];
            }
    }
}

/* Gauss-Jordan elimination, which pivots on the elements that were made large. It replaces b by the
 * solution, and returns the determinant. */
static double eliminate(const op_case *row, double *a, int64_t n, double *b, int64_t columns) {
    const int64_t shift = row->ints[SHIFT];
    double determinant = shift * (n - 1) % 2 ? -1 : 1, x[MOST_ELEMENTS] = {0};
    for (int64_t k = 0; k < n; k++) {
        const int64_t column = (k + shift) % n;
        determinant *= a[k * n + column];
        for (int64_t i = 0; i < n; i++) {
            const double share = a[i * n + column] / a[k * n + column];
            for (int64_t j = 0; i != k && j < n; j++)
                a[i * n + j] -= share * a[k * n + j];
            for (int64_t j = 0; i != k && j < columns; j++)
                b[i * columns + j] -= share * b[k * columns + j];
        }
    }
    for (int64_t k = 0; k < n; k++)
        for (int64_t j = 0; j < columns; j++)
            x[(k + shift) % n * columns + j] = b[k * columns + j] / a[k * n + (k + shift) % n];
    for (int64_t i = 0; i < n * columns; i++)
        b[i] = x[i];
    return determinant;
}

static weft_shape broadcast(weft_shape a, weft_shape b) {
    weft_shape result = a.rank > b.rank ? a : b;
    const weft_shape other = a.rank > b.rank ? b : a;
    for (int64_t axis = 0; axis < other.rank; axis++)
        if (other.dims[axis] != 1)
            result.dims[result.rank - other.rank + axis] = other.dims[axis];
    return result;
}

static void solve_reference(op_reference *r) {
    const int64_t n = order_of(r->in[0].shape);
    op_array b = r->in[1];
    if (b.shape.rank == 1)
        b.shape = WEFT_SHAPE(n, 1);
    const int64_t columns = order_of(b.shape);
    const weft_shape batch = broadcast(batch_of(r->in[0].shape), batch_of(b.shape));
    weft_shape shape = batch;
    shape.dims[shape.rank++] = n;
    const weft_shape vectors = shape;
    shape.dims[shape.rank++] = columns;
    double *x = op_output(r, 0, r->in[1].shape.rank == 1 ? vectors : shape), a[MOST_ELEMENTS] = {0};
    for (int64_t i = 0; i < weft_shape_count(shape); i++)
        x[i] = op_broadcast_at(&b, shape, i);
    for (int64_t index = 0; index < weft_shape_count(batch); index++) {
        read_matrix(r, batch, index, a);
        for (int64_t i = 0; r->row->build == build_triangular && i < n * n; i++)
            if (r->row->ints[TRIANGLE] == WEFT_UPPER_TRIANGLE ? i % n < i / n : i % n > i / n)
                a[i] = 0;
        eliminate(r->row, a, n, x + index * n * columns, columns);
    }
}

static void inverse_reference(op_reference *r) {
    const int64_t n = order_of(r->in[0].shape);
    const weft_shape batch = batch_of(r->in[0].shape);
    double *x = op_output(r, 0, r->in[0].shape), a[MOST_ELEMENTS] = {0};
    for (int64_t index = 0; index < weft_shape_count(batch); index++, x += n * n) {
        read_matrix(r, batch, index, a);
        for (int64_t i = 0; i < n; i++)
            x[i * n + i] = 1;
        eliminate(r->row, a, n, x, n);
    }
}

static void determinant_reference(op_reference *r) {
    const weft_shape batch = batch_of(r->in[0].shape);
    const bool logarithm = r->row->build == build_log_determinant;
    double *y = op_output(r, 0, batch), *sign = logarithm ? op_output(r, 1, batch) : NULL;
    double a[MOST_ELEMENTS] = {0};
    for (int64_t index = 0; index < weft_shape_count(batch); index++) {
        read_matrix(r, batch, index, a);
        const double determinant = eliminate(r->row, a, order_of(r->in[0].shape), NULL, 0);
        y[index] = logarithm ? log(fabs(determinant)) : determinant;
        if (logarithm)
            sign[index] = determinant < 0 ? -1 : 1;
    }
}

/* ---- Rows ---- */

static const op_excuse excuses[] = {
    {"The added elements no longer keep the matrix far from singular. test_linalg.c scales whole "
     "matrices instead.",
     OP_AT_INFINITIES | OP_AT_HUGE | OP_AT_LARGEST | OP_AT_TAILS, .inputs = OP_INPUT(0)},
    {"Whether an infinity becomes NaN depends on the order of elimination.", OP_AT_INFINITIES},
    {"Partial sums overflow before they cancel.", OP_AT_LARGEST},
    {0}};

#define TYPES .dtypes = OP_TYPE(WEFT_F32) | OP_TYPE(WEFT_F64), .excuses = excuses
#define TWICE TYPES, .flags = OP_SECOND_DERIVATIVE
#define ONE(...)                                                                                   \
    { DIMS(__VA_ARGS__), .flags = IN_FIXED }
#define CHOLESKY build_cholesky, cholesky_reference
#define SOLVE build_solve, solve_reference
#define TRIANGULAR build_triangular, solve_reference
#define UPPER .ints = {[TRIANGLE] = WEFT_UPPER_TRIANGLE}
#define SHIFTED .ints = {[SHIFT] = 1}

static const op_case rows[] = {
    {"cholesky", CHOLESKY, {{DIMS(2, 4, 4)}}, TWICE},
    {"cholesky_in_blocks", CHOLESKY, {ONE(41, 41)}, TYPES, .flags = OP_NO_GRADIENT},
    {"cholesky_of_nothing", CHOLESKY, {{DIMS(0, 3, 3)}}, TYPES},
    {"lower", TRIANGULAR, {{DIMS(2, 4, 4)}, {DIMS(2, 4, 3)}}, TWICE},
    {"upper_of_vector", TRIANGULAR, {{DIMS(2, 5, 5)}, {DIMS(5)}}, TWICE, UPPER},
    {"upper_in_blocks",
     TRIANGULAR,
     {ONE(19, 19), {DIMS(2, 19, 37)}},
     TYPES,
     UPPER,
     .flags = OP_NO_GRADIENT},
    {"solve", SOLVE, {ONE(4, 4), ONE(4, 3)}, TWICE, SHIFTED},
    {"solve_broadcast", SOLVE, {{DIMS(2, 1, 3, 3)}, {DIMS(2, 3, 2)}}, TWICE, SHIFTED},
    {"solve_in_blocks", SOLVE, {ONE(35, 35), ONE(35)}, TYPES, SHIFTED, .flags = OP_NO_GRADIENT},
    {"solve_for_no_columns", SOLVE, {ONE(3, 3), ONE(3, 0)}, TYPES},
    {"inverse", build_inverse, inverse_reference, {{DIMS(2, 3, 3)}}, TWICE, SHIFTED},
    {"determinant", build_determinant, determinant_reference, {{DIMS(2, 4, 4)}}, TWICE, SHIFTED},
    {"determinant_of_nothing", build_determinant, determinant_reference, {{DIMS(2, 0, 0)}}, TYPES},
    {"log_determinant",
     build_log_determinant,
     determinant_reference,
     {{DIMS(3, 4, 4)}},
     TWICE,
     SHIFTED,
     .constant_outputs = 2},
};
OP_CASES(linalg, rows)
