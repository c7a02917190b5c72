/* The list of rows, what references call, and the numbers that a row is tried on. */
#include "support/op_trial.h"

#include <float.h>
#include <stdio.h>

#include "base/random.h"
#include "base/tensor.h"

enum { MAX_ROWS = 4096 };

static op_row rows[MAX_ROWS];
static size_t row_count;

void op_register_cases(const char *family, const op_case *cases, size_t count) {
    if (row_count + count > MAX_ROWS)
        abort();
    for (const op_case *row = cases; row < cases + count; row++) {
        op_row *entry = &rows[row_count++];
        entry->row = row;
        (void)snprintf(entry->name, sizeof entry->name, "%s/%s", family, row->name);
    }
}

size_t op_row_count(void) {
    return row_count;
}

const op_row *op_row_at(size_t index) {
    return &rows[index];
}

void op_register_row_tests(const char *file, void (*test)(int index)) {
    TTest *tests = calloc(op_row_count() + 1, sizeof *tests); /* kept until the program ends */
    for (size_t i = 0; tests && i < op_row_count(); i++) {
        tests[i] = (TTest){op_row_at(i)->name, test, file, 0};
        register_test(file, &tests[i], (int)i, (int)i + 1);
    }
} // NOLINT(clang-analyzer-unix.Malloc): the registry holds it

bool op_row_has_dtype(const op_case *row, weft_dtype dtype) {
    return (row->dtypes ? row->dtypes : OP_FLOATS) & OP_TYPE(dtype);
}

static op_array new_array(weft_dtype dtype, weft_shape shape) {
    return (op_array){test_zeros(WEFT_F64, shape).data, shape, wf_count(&shape), dtype};
}

op_array op_copy_array(const op_array *array) {
    if (!array->data)
        return *array;
    const op_array copy = new_array(array->dtype, array->shape);
    memcpy(copy.data, array->data, (size_t)copy.count * sizeof(double));
    return copy;
}

op_reference op_fork_reference(const op_reference *r) {
    op_reference copy = *r;
    memset(copy.out, 0, sizeof copy.out);
    memset(copy.updated, 0, sizeof copy.updated);
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        copy.in[i] = op_copy_array(&r->in[i]);
    return copy;
}

void op_expect_outputs(const op_reference *r, op_results *expected) {
    memcpy(expected->slots, r->out, sizeof r->out);
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        if (r->row->inputs[i].flags & IN_VARIABLE)
            expected->slots[OP_VARIABLES + i] = r->updated[i].data ? r->updated[i] : r->in[i];
}

double op_round(weft_dtype dtype, double number) {
    union {
        double wide;
        float narrow;
    } element;
    wf_store_double(&element, dtype, 0, number);
    return wf_load_double(&element, dtype, 0);
}

double op_largest(weft_dtype dtype) {
    static const double largest[] = {
        [WEFT_F32] = FLT_MAX, [WEFT_F64] = DBL_MAX, [WEFT_F16] = 65504, [WEFT_BF16] = 0x1.fep127};
    return largest[dtype];
}

double op_smallest(weft_dtype dtype) {
    return dtype == WEFT_F64 ? DBL_MIN : dtype == WEFT_F16 ? 0x1p-14 : FLT_MIN;
}

double op_root_mean_square(const op_array *array) {
    double norm = 0, finite = 0;
    for (int64_t i = 0; i < array->count; i++)
        if (isfinite(array->data[i]))
            norm = fmax(norm, fabs(array->data[i]));
    if (norm == 0)
        return 0;
    double squares = 0;
    for (int64_t i = 0; i < array->count; i++) {
        if (isfinite(array->data[i])) {
            squares += (array->data[i] / norm) * (array->data[i] / norm);
            finite++;
        }
    }
    return norm * sqrt(squares / finite);
}

double *op_output(op_reference *r, int index, weft_shape shape) {
    op_array *output = &r->out[index];
    if (output->data && wf_shapes_equal(&output->shape, &shape))
        memset(output->data, 0, (size_t)output->count * sizeof(double));
    else
        *output = new_array(r->dtype, shape);
    return output->data;
}

double *op_updated(op_reference *r, int input) {
    r->updated[input] = op_copy_array(&r->in[input]);
    return r->updated[input].data;
}

double op_broadcast_at(const op_array *array, weft_shape shape, int64_t index) {
    int64_t offset = 0, stride = 1;
    for (int64_t back = 1; back <= array->shape.rank; back++) {
        const int64_t length = array->shape.dims[array->shape.rank - back];
        const int64_t full = shape.dims[shape.rank - back];
        offset += length == 1 ? 0 : index % full * stride;
        index /= full;
        stride *= length;
    }
    return array->data[offset];
}

static void fill_fractions(const op_array *array, bool distinct, uint64_t seed) {
    for (int64_t i = 0; i < array->count; i++) {
        if (distinct) {
            const uint64_t other = wf_random_bits(seed, (uint64_t)i) % (uint64_t)(i + 1);
            array->data[i] = array->data[other];
            array->data[other] = ((double)i + 0.37) / (double)array->count;
        } else {
            array->data[i] = wf_random_unit(seed, (uint64_t)i);
        }
    }
}

static op_array make_input(const op_input *input, weft_dtype dtype, uint64_t seed) {
    static const double ranges[][2] = {
        [WEFT_F32] = {-2, 2},  [WEFT_F64] = {-2, 2},  [WEFT_F16] = {-2, 2},
        [WEFT_BF16] = {-2, 2}, [WEFT_I32] = {-9, 10}, [WEFT_I64] = {-9, 10},
        [WEFT_U8] = {0, 10},   [WEFT_BOOL] = {0, 2},  [WEFT_I8] = {-9, 10}};
    const op_array array = new_array(input->dtype ? input->dtype : dtype, input->shape);
    const bool has_range = input->low != 0 || input->high != 0;
    const double low = has_range ? input->low : ranges[array.dtype][0];
    const double high = has_range ? input->high : ranges[array.dtype][1];
    fill_fractions(&array, input->flags & IN_DISTINCT, seed);
    for (int64_t i = 0; i < array.count; i++) {
        const double number = input->elements ? input->elements[(size_t)i % input->element_count]
                                              : low + (high - low) * array.data[i];
        array.data[i] = op_round(array.dtype, wf_is_float(array.dtype) ? number : floor(number));
    }
    return array;
}

/* Exact in every float type, and never so small that an element goes unchecked. */
static op_array make_weights(const op_array *like, uint64_t seed) {
    const op_array array = new_array(like->dtype, like->shape);
    for (int64_t i = 0; i < array.count; i++) {
        const uint64_t bits = wf_random_bits(seed, (uint64_t)i);
        array.data[i] = (double)(32 + bits % 97) / (bits >> 63 ? -128 : 128);
    }
    return array;
}

static void choose_derivatives(op_problem *problem, uint64_t seed) {
    const op_reference *r = &problem->reference;
    bool has_source = false, has_target = false;
    for (int i = 0; i < OP_MAX_INPUTS; i++) {
        if (wf_is_float(r->in[i].dtype) &&
            !(r->row->inputs[i].flags & (IN_NO_GRADIENT | IN_CONSTANT))) {
            problem->directions[i] = make_weights(&r->in[i], seed + 200 + (uint64_t)i);
            has_source = true;
        }
    }
    for (int i = 0; i < OP_MAX_OUTPUTS; i++) {
        if (wf_is_float(r->out[i].dtype) && !(r->row->constant_outputs >> i & 1)) {
            problem->upstream[i] = make_weights(&r->out[i], seed + 300 + (uint64_t)i);
            has_target = true;
        }
    }
    if (has_source && has_target)
        problem->order = r->row->flags & OP_SECOND_DERIVATIVE && !wf_is_half(r->dtype) ? 2 : 1;
}

op_problem op_make_problem(const op_case *row, weft_dtype dtype) {
    const uint64_t seed = wf_hash_text(0, row->name);
    op_problem problem = {.reference = {.row = row, .dtype = dtype}};
    op_reference *r = &problem.reference;
    for (int i = 0; i < OP_MAX_INPUTS; i++) {
        const op_input *input = &row->inputs[i];
        if (!input->present)
            continue;
        r->in[i] = make_input(input, dtype, seed + (uint64_t)i);
        const bool is_fed = !(input->flags & (IN_CONSTANT | IN_VARIABLE));
        if (row->mode == WEFT_INFER_CACHED)
            r->earlier[i] = make_input(input, dtype, seed + (uint64_t)i + (is_fed ? 100 : 0));
    }
    if (row->reference)
        row->reference(r);
    if (!(row->flags & OP_NO_GRADIENT))
        choose_derivatives(&problem, seed);
    return problem;
}
