/* Fits a Gaussian process to a CSV file, and scores its predictions and their error bars on rows
 * that it never saw. The covariance of two rows is
 *
 *     scale * (exp(-|w a - w b|^2 / 2) + noise if they are the same row)
 *
 * with a weight in w for each feature. L-BFGS finds the numbers that make the targets likeliest. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include <weft/weft.h>

#include "common/complain.h"
#include "common/dataset.h"
#include "common/flags.h"

/* The time grows with the cube of the rows, and the memory with their square. */
enum { MOST_ROWS = 2000, RUNS = 3 };

/* Positive, and bounded so that no step of the search can make the covariance singular. */
static weft_value *positive(weft_graph *g, const char *name, int64_t count, double first) {
    const double bound = 8;
    const weft_initializer start = weft_init_fill(bound * atanh(log(first) / bound));
    weft_value *raw = weft_parameter(g, name, WEFT_F64, WEFT_SHAPE(count), start);
    return weft_exp(g, weft_mul_scalar(g, weft_tanh(g, weft_mul_scalar(g, raw, 1 / bound)), bound));
}

/* exp(-|a[i] - b[j]|^2 / 2), for rows of a and b. */
static weft_value *correlations(weft_graph *g, weft_value *a, weft_value *b) {
    weft_value *squares = weft_add(g, weft_sum(g, weft_square(g, a), WEFT_AXES_KEPT(1)),
                                   weft_sum(g, weft_square(g, b), WEFT_AXES(1)));
    return weft_exp(g, weft_sub(g, weft_linear(g, a, b, NULL), weft_mul_scalar(g, squares, 0.5)));
}

typedef struct process {
    weft_value *loss;                    /* minus the log-likelihood of a row, less a constant */
    weft_value *squared_error, *covered; /* means over the held-out rows */
} process;

static weft_value *mean_of(weft_graph *g, weft_value *x) {
    return weft_mean(g, weft_cast(g, x, WEFT_F64), NULL);
}

/* With l l' the covariance over the scale, z = solve(l, y) and v = solve(l, correlations with a new
 * row), that row's mean is v . z, and its variance is scale * (1 + noise - v . v). */
static process build(weft_graph *g, const dataset *data) {
    const int64_t n = data->training_rows, rows = data->rows;
    weft_value *scale = positive(g, "scale", 1, 1), *noise = positive(g, "noise", 1, 0.1);
    weft_value *w = positive(g, "weights", data->features, 1 / sqrt((double)data->features));
    weft_value *x = weft_constant(g, WEFT_TENSOR(data->x, rows, data->features));
    weft_value *y = weft_constant(g, WEFT_TENSOR(data->y, rows));
    x = weft_mul(g, weft_cast(g, x, WEFT_F64), w);
    weft_value *seen = weft_slice(g, x, 0, 0, n, 1), *unseen = weft_slice(g, x, 0, n, rows, 1);

    weft_value *identity = weft_one_hot(g, weft_positions(g, seen, 0, WEFT_I64), n, WEFT_F64);
    weft_value *l =
        weft_cholesky(g, weft_add(g, correlations(g, seen, seen), weft_mul(g, noise, identity)));
    weft_value *z = weft_solve_triangular(g, l, weft_slice(g, y, 0, 0, n, 1), WEFT_LOWER_TRIANGLE);
    weft_value *misfit = weft_add(g, weft_div(g, weft_square(g, z), scale), weft_log(g, scale));
    weft_value *log_diagonal = weft_log(g, weft_einsum(g, "ii->i", WEFT_VALUES(l)));

    weft_value *v = weft_solve_triangular(g, l, correlations(g, seen, unseen), WEFT_LOWER_TRIANGLE);
    weft_value *squared_error =
        weft_square(g, weft_sub(g, weft_matmul(g, z, v), weft_slice(g, y, 0, n, rows, 1)));
    weft_value *explained = weft_sum(g, weft_square(g, v), WEFT_AXES(0));
    weft_value *variance = weft_mul(g, scale, weft_sub(g, weft_add_scalar(g, noise, 1), explained));
    return (process){
        mean_of(g, weft_add(g, weft_mul_scalar(g, misfit, 0.5), log_diagonal)),
        mean_of(g, squared_error),
        mean_of(g, weft_less(g, squared_error, weft_mul_scalar(g, variance, 1.96 * 1.96)))};
}

static bool fit_and_score(weft_executor *executor, process p, weft_value *update,
                          const dataset *data) {
    weft_plan *fit = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(p.loss, update), NULL);
    double loss = 0, squared_error = 0, covered = 0;
    for (int run = 1; run <= RUNS; run++) {
        if (weft_run(fit) || weft_fetch(fit, p.loss, WEFT_SCALAR(&loss)))
            return false;
        printf("loss before run %d: %.4f\n", run, loss);
    }
    weft_plan *score =
        weft_compile(executor, WEFT_INFER, WEFT_VALUES(p.squared_error, p.covered), NULL);
    if (weft_run(score) || weft_fetch(score, p.squared_error, WEFT_SCALAR(&squared_error)) ||
        weft_fetch(score, p.covered, WEFT_SCALAR(&covered)))
        return false;
    printf("%.0f%% of held-out rows are within their 95%% intervals\n", 100 * covered);
    printf("held-out RMSE %.6g (always guessing the mean: %.6g)\n",
           sqrt(squared_error) * data->target_unit, data->baseline);
    return true;
}

static bool run(const dataset *data) {
    if (data->training_rows > MOST_ROWS)
        return complain("%" PRId64 " rows to fit are more than the %d allowed: raise --held-out",
                        data->training_rows, MOST_ROWS);
    weft_graph *g = weft_graph_new();
    const process p = build(g, data);
    weft_lbfgs_options options = WEFT_LBFGS_DEFAULTS;
    options.change_tolerance = 1e-6;
    weft_value *update = weft_lbfgs(g, p.loss, &options);
    weft_executor *executor = weft_executor_new(g, NULL);
    const bool succeeded =
        fit_and_score(executor, p, update, data) || complain("%s", weft_last_error());
    weft_executor_free(executor);
    weft_graph_free(g);
    return succeeded;
}

int main(int argc, char **argv) {
    dataset_request request = {.task = "regression", .header = "auto", .held_out = 0.2};
    parse_flags(
        argc, argv, "Fits a Gaussian process to one column of a CSV file.",
        (flag[]){DATASET_FLAGS(request), {"seed", "for the split", .count = &request.seed}, {0}});
    dataset data = {0};
    const bool succeeded = (request.path || complain("name a file with --csv; see --help")) &&
                           load_dataset(&request, &data) && run(&data);
    free_dataset(&data);
    return !succeeded;
}
