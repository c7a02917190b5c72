/* Helpers for ordinary tests. Each fails the running test if it cannot do its job. */
#ifndef WF_TESTS_FIXTURES_H
#define WF_TESTS_FIXTURES_H

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/dtype.h"
#include "support/test.h"

/* ---- Memory and files that last until the test ends ---- */

/* Frees and removes all of it. It runs after each test. */
void test_clean_up(void);

/* Zeroed. */
void *test_allocate(size_t count, size_t item_size);

/* "FOLDER/name", in a temporary folder of this test's own. The name "" gives the folder. */
const char *test_path(const char *name);

/* Writes test_path(name), making the folders on the way, and returns that path. */
const char *test_write_file(const char *name, const void *bytes, size_t size);

/* The file's bytes, followed by a zero. `size` may be NULL. */
char *test_read_file(const char *path, size_t *size);

/* How many entries the test's temporary folder has. */
int test_file_count(void);

/* ---- Tensors: dense, on the host, and freed when the test ends ---- */

weft_tensor test_zeros(weft_dtype dtype, weft_shape shape);

/* Uniform in [low, high), rounded down for integers. The same seed gives the same elements. */
weft_tensor test_random(weft_dtype dtype, weft_shape shape, double low, double high, uint64_t seed);

/* The numbers, converted, and repeated until the shape is full. */
weft_tensor test_tensor(weft_dtype dtype, weft_shape shape, const double *numbers, size_t count);

/* TENSOR_OF(WEFT_F16, WEFT_SHAPE(2, 2), 1, 2, 3, 4) */
#define TENSOR_OF(dtype, shape, ...)                                                               \
    test_tensor((dtype), (shape), (const double[]){__VA_ARGS__}, WEFT_COUNT_OF(double, __VA_ARGS__))

/* Element `index` of a dense tensor. */
double test_at(weft_tensor tensor, int64_t index);

/* ---- Comparing ---- */

/* What a few roundings in the type may cost: 1e-5 for f32, 1e-11 for f64, 2e-3 for f16, 1.6e-2
 * for bf16, and 0 for integers. */
double test_tolerance(weft_dtype dtype);

void test_assert_close(const char *file, int line, weft_tensor actual, weft_tensor expected,
                       double tolerance);
void test_assert_same_bits(const char *file, int line, weft_tensor actual, weft_tensor expected);

/* Equal shapes, any dtypes, and |actual - expected| <= tolerance * max(1, |expected|) throughout.
 * NaN matches only NaN, and an infinity only itself. */
#define ASSERT_CLOSE(actual, expected, tolerance)                                                  \
    test_assert_close(__FILE__, __LINE__, (actual), (expected), (tolerance))

/* ASSERT_ELEMENTS(y, 1e-6, 0.5, 1, 2): the same for numbers, which repeat to fill y's shape. */
#define ASSERT_ELEMENTS(actual, tolerance, ...)                                                    \
    do {                                                                                           \
        const weft_tensor compared = (actual);                                                     \
        ASSERT_CLOSE(compared, TENSOR_OF(WEFT_F64, compared.shape, __VA_ARGS__), (tolerance));     \
    } while (0)

#define ASSERT_SAME_BITS(actual, expected)                                                         \
    test_assert_same_bits(__FILE__, __LINE__, (actual), (expected))

/* ---- Running ---- */

/* The WEFT_TEST_DEVICE environment variable, or else "cpu". */
const char *test_device(void);
bool test_device_is_cpu(void);

/* An executor on test_device(), which the caller frees. `options` may be NULL. */
weft_executor *test_executor(const weft_graph *graph, const weft_executor_options *options);

typedef struct test_feed {
    const weft_value *input;
    weft_tensor tensor;
} test_feed;

/* FEEDS({x, pixels}, {y, labels}) */
#define FEEDS(...) ((const test_feed[]){__VA_ARGS__, {NULL, {0}}})

/* Feeds a plan, from FEEDS() or NULL, and runs it. Returns the first failure, for ASSERT_OK or
 * ASSERT_FAILS. */
weft_status test_run(weft_plan *plan, const test_feed *feeds);

/* Copies of an output of the last run, and of a variable. */
weft_tensor test_fetch(weft_plan *plan, const weft_value *output);
const weft_tensor *test_fetch_all(weft_plan *plan, weft_values values); /* but for updates */
weft_tensor test_variable(weft_executor *executor, const weft_value *variable);

/* Runs `values` once, with guard bytes, on a new executor. Returns a tensor for each; an update's
 * has no data. */
const weft_tensor *test_evaluate_all(const weft_graph *graph, weft_mode mode, weft_values values,
                                     const test_feed *feeds);

/* The same for one value, in WEFT_TRAIN. */
weft_tensor test_evaluate(const weft_graph *graph, weft_value *value, const test_feed *feeds);

/* The status of compiling, feeding and running it: for ASSERT_FAILS. */
weft_status test_try(const weft_graph *graph, weft_value *value, const test_feed *feeds);

/* ---- An allocator that counts, and fails on request ---- */

typedef struct test_allocator {
    weft_allocator allocator; /* hand this to the library */
    atomic_long calls;        /* to allocate, failed ones included */
    atomic_long live;         /* allocations not yet released */
    atomic_size_t largest;    /* the most bytes asked for at once */
    long failing_call;        /* the call that fails, counting from 1; 0 for none */
} test_allocator;

test_allocator *test_allocator_new(void);

/* Runs `scenario` with its first allocation failing, then its second, and so on until none fails.
 * Jansson's count too. It must free all that it made, and return its first failure, which must be
 * WEFT_ERROR_MEMORY. support/sweep.h can fail other things, and retry calls. */
void test_each_allocation_failing(weft_status (*scenario)(const weft_allocator *allocator,
                                                          void *argument),
                                  void *argument);

#endif
