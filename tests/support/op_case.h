/* The table of op cases. A family lists its rows in tests/ops/cases_FAMILY.c:
 *
 *     static weft_value *build_scale(op_build *b) {
 *         return weft_scale(b->graph, b->in[0], b->row->reals[0]);
 *     }
 *
 *     static void scale_reference(op_reference *r) {
 *         double *y = op_output(r, 0, r->in[0].shape);
 *         for (int64_t i = 0; i < r->in[0].count; i++)
 *             y[i] = r->in[0].data[i] * r->row->reals[0];
 *     }
 *
 *     static const op_case rows[] = {
 *         {"scale", build_scale, scale_reference, {{DIMS(3, 17)}}, .reals = {0.5}},
 *         {"scale_positive", build_scale, scale_reference, {{DIMS(5), .low = 1, .high = 9}},
 *          .reals = {3}, .dtypes = OP_FLOATS | OP_TYPE(WEFT_I32), .flags = OP_SECOND_DERIVATIVE},
 *     };
 *     OP_CASES(arithmetic, rows)
 *
 * In each of its dtypes a row's outputs are compared with the reference, and its gradients with
 * finite differences of the reference, and forward mode with its gradients. That is repeated for
 * each instruction set, with guard bytes, with strided inputs and with WEFT_ANY leading dimensions.
 * One thread against three, and buffer reuse on against off, must give the same bits.
 *
 * Then its float inputs are swept over the edges of their type: see op_edge. A row that cannot
 * answer for an edge must have an op_excuse.
 *
 * `test_ops table FAMILY` runs a family, and `test_ops table FAMILY/ROW` one row. */
#ifndef WF_TESTS_OP_CASE_H
#define WF_TESTS_OP_CASE_H

#include "support/fixtures.h"

enum { OP_MAX_INPUTS = 10, OP_MAX_OUTPUTS = 6 };

/* ---- Inputs ---- */

/* An input's shape. An input without one, ABSENT, reaches the builder as NULL. */
#define DIMS(...) .present = true, .shape = {WEFT_COUNT_OF(int64_t, __VA_ARGS__), {__VA_ARGS__}}
#define NO_DIMS .present = true /* rank 0 */
#define ABSENT                                                                                     \
    { .present = false }

/* An input's elements, in place of random ones. They repeat until the shape is full. */
#define ELEMENTS(...)                                                                              \
    .elements = (const double[]){__VA_ARGS__}, .element_count = WEFT_COUNT_OF(double, __VA_ARGS__)

enum op_input_flag {
    IN_NO_GRADIENT = 1, /* implied for integers */
    IN_CONSTANT = 2,    /* a constant of the graph, with no gradient, and not a fed input */
    IN_VARIABLE = 4,    /* a parameter of the graph, and not a fed input; see op_updated() */
    /* The leading dimension is never WEFT_ANY. Otherwise one variant makes it so, for input 0 and
     * for each input of the same rank and leading dimension. */
    IN_FIXED = 8,
    IN_DISTINCT = 16 /* evenly spaced over the range, and shuffled: no ties, if the type can */
};

typedef struct op_input {
    bool present;
    weft_shape shape;
    weft_dtype dtype; /* default: the dtype under test */
    /* Uniform in [low, high), rounded down for integers. Default: [-2, 2) for floats, [-9, 10) for
     * signed integers, [0, 10) for u8 and [0, 2) for bool. */
    double low, high;
    const double *elements;
    size_t element_count;
    unsigned flags; /* op_input_flag */
} op_input;

/* ---- Callbacks ---- */

typedef struct op_case op_case;

/* The builder returns output 0, and sets out[1], out[2]... if it has more. An output may be an
 * update, which is carried out. */
typedef struct op_build {
    weft_graph *graph;
    const op_case *row;
    weft_dtype dtype; /* under test */
    weft_value *in[OP_MAX_INPUTS];
    weft_value *out[OP_MAX_OUTPUTS];
} op_build;

/* Dense, row-major, and held as doubles whatever its dtype. `data` is NULL for an absent one. */
typedef struct op_array {
    double *data;
    weft_shape shape;
    int64_t count;
    weft_dtype dtype;
} op_array;

/* The reference computes in float64 from `in`, which is already rounded to its dtype. It runs
 * up to 34 times per input and dtype for the finite differences, so keep big rows few. */
typedef struct op_reference {
    const op_case *row;
    weft_dtype dtype; /* under test */
    op_array in[OP_MAX_INPUTS];
    /* For a WEFT_INFER_CACHED row: the other inputs that a training run saw just before. */
    op_array earlier[OP_MAX_INPUTS];
    op_array out[OP_MAX_OUTPUTS];    /* set by op_output() */
    op_array updated[OP_MAX_INPUTS]; /* set by op_updated() */
} op_reference;

/* Declares an output's shape, and returns its elements, all zero, to fill. The output must have
 * the dtype under test, unless the reference then sets r->out[index].dtype. */
double *op_output(op_reference *r, int index, weft_shape shape);

/* What an IN_VARIABLE input must hold after one run: a copy of it, to change. A variable for which
 * this is not called must stay as it was. */
double *op_updated(op_reference *r, int input);

/* The element of `array` that NumPy broadcasting puts at flat position `index` of `shape`. */
double op_broadcast_at(const op_array *array, weft_shape shape, int64_t index);

/* ---- Rows ---- */

#define OP_TYPE(dtype) (1U << (dtype))
#define OP_FLOATS (OP_TYPE(WEFT_F32) | OP_TYPE(WEFT_F64) | OP_TYPE(WEFT_F16) | OP_TYPE(WEFT_BF16))
#define OP_RANGE_OF_F32 (OP_TYPE(WEFT_F32) | OP_TYPE(WEFT_BF16))
#define OP_INTEGERS (OP_TYPE(WEFT_I32) | OP_TYPE(WEFT_I64))
#define OP_BYTES (OP_TYPE(WEFT_U8) | OP_TYPE(WEFT_I8))
#define OP_ALL_TYPES (OP_FLOATS | OP_INTEGERS | OP_BYTES | OP_TYPE(WEFT_BOOL))

enum op_case_flag {
    OP_NO_GRADIENT = 1,       /* forward only */
    OP_SECOND_DERIVATIVE = 2, /* also differentiates the gradients, in f32 and f64 */
    OP_EXACT = 4,             /* outputs equal the reference, rounded to their dtype */
    OP_RELATIVE = 8           /* an output's error is measured against that element alone */
};

/* Where the sweeps put a row's float inputs, all at once and each alone. */
enum op_edge {
    OP_AT_ZEROS = 1,      /* all elements, and some */
    OP_AT_INFINITIES = 2, /* some elements */
    OP_AT_TINY = 4,       /* squares underflow */
    OP_AT_HUGE = 8,       /* squares overflow */
    OP_AT_LARGEST = 16,   /* sums overflow */
    OP_AT_TAILS = 32,     /* raised or lowered by 18, where 1 - sigmoid(x) cancels in f32 */
    OP_AT_EVERY_EDGE = 63
};

typedef enum op_order { OP_VALUES, OP_FIRST_DERIVATIVES, OP_SECOND_DERIVATIVES } op_order;

/* Why a row cannot answer for some edges. A row points to a list of these that ends with {0}:
 *
 *     static const op_excuse norm_excuses[] = {
 *         {"The curvature is infinite at zero.", OP_AT_ZEROS, OP_SECOND_DERIVATIVES}, {0}};
 */
typedef struct op_excuse {
    const char *reason;
    unsigned edges;  /* a sum of op_edge */
    op_order from;   /* this order and the higher ones go unchecked there. Default: OP_VALUES */
    unsigned inputs; /* a sum of OP_INPUT()s: only when all of these are at the edge */
    unsigned dtypes; /* a sum of OP_TYPE()s. Default: all */
} op_excuse;

#define OP_INPUT(index) (1U << (index))

/* The excuses of every op that is a sum of products of inputs 0 and 1. */
#define OP_PRODUCT_EXCUSES                                                                         \
    {"Terms and partial sums are kept in f32, and overflow before they cancel.", OP_AT_LARGEST,    \
     .dtypes = OP_RANGE_OF_F32},                                                                   \
    {                                                                                              \
        "Terms are kept in f32, and overflow before they cancel.", OP_AT_HUGE,                     \
            .inputs = OP_INPUT(0) | OP_INPUT(1), .dtypes = OP_RANGE_OF_F32                         \
    }

struct op_case {
    const char *name; /* unique in its family */
    weft_value *(*build)(op_build *b);
    void (*reference)(op_reference *r);
    op_input inputs[OP_MAX_INPUTS];

    /* For the callbacks' own use. */
    int64_t ints[12];
    double reals[6];
    const void *params;

    unsigned dtypes; /* a sum of OP_TYPE()s. Default: OP_FLOATS */
    unsigned flags;  /* op_case_flag */
    weft_mode mode;  /* default: WEFT_TRAIN */
    /* Bit i: output i, although a float, is left out of the gradient check. */
    unsigned constant_outputs;
    /* Multiplies test_tolerance(); default 1. Say why in a comment. An element may be off by the
     * tolerance times the sum of its own size and its tensor's root mean square; a gradient's by
     * four times that. Integers must be exact. */
    double tolerance;
    const op_excuse *excuses;
    /* For random ops, in place of `reference`: asserts on the outputs of a forward run. */
    void (*verify)(const op_reference *r, const op_array *outputs);
};

void op_register_cases(const char *family, const op_case *cases, size_t count);

/* Ahead of ordinary constructors, one of which makes a test of each row. */
#define OP_CASES_PRIORITY 1000

/* A family may register several arrays, from one file or more. */
#define OP_CASES(family, rows)                                                                     \
    __attribute__((constructor(OP_CASES_PRIORITY))) static void register_##rows(void) {            \
        op_register_cases(#family, (rows), sizeof(rows) / sizeof((rows)[0]));                      \
    }

#endif
