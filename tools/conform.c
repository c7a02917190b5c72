/* Fitting the tensor of a file to the type and shape that a model wants, where nothing is lost. */
#include <inttypes.h>
#include <math.h>

#include "command.h"

bool is_float_type(weft_dtype dtype) {
    return dtype == WEFT_F32 || dtype == WEFT_F64 || dtype == WEFT_F16 || dtype == WEFT_BF16;
}

shape_text text_of_shape(weft_shape shape) {
    shape_text result = {"["};
    char *end = result.text + 1;
    for (int64_t axis = 0; axis < shape.rank; axis++) {
        const char *gap = axis ? ", " : "";
        const size_t room = sizeof result.text - (size_t)(end - result.text);
        end += shape.dims[axis] == WEFT_ANY
                   ? snprintf(end, room, "%s?", gap)
                   : snprintf(end, room, "%s%" PRId64, gap, shape.dims[axis]);
    }
    *end = ']';
    return result;
}

int64_t row_length(weft_shape shape) {
    if (shape.rank)
        shape.dims[0] = 1;
    return weft_shape_count(shape);
}

weft_tensor elements_of(weft_tensor dense, int64_t first, int64_t count) {
    char *start =
        first ? (char *)dense.data + (size_t)first * weft_dtype_size(dense.dtype) : dense.data;
    return weft_tensor_view(start, dense.dtype, WEFT_SHAPE(count), dense.flags);
}

int64_t read_numbers(weft_tensor dense, int64_t first, double numbers[NUMBERS_AT_ONCE]) {
    const int64_t left = weft_shape_count(dense.shape) - first;
    const int64_t count = left < NUMBERS_AT_ONCE ? left : NUMBERS_AT_ONCE;
    if (count <= 0 ||
        weft_tensor_copy(WEFT_TENSOR(numbers, count), elements_of(dense, first, count)))
        return 0;
    return count;
}

/* ---- Types ---- */

/* A float may be rounded, but not to infinity. Above 2^53 a float may be an integer that was
 * rounded already. */
static bool is_kept(double before, double after, weft_dtype from, weft_dtype to) {
    if (is_float_type(to))
        return isfinite(after) || !isfinite(before);
    return before == after && !(is_float_type(from) && fabs(before) >= 0x1p53);
}

static bool check_kept(weft_tensor from, weft_tensor to, const char *name) {
    double before[NUMBERS_AT_ONCE] = {0}, after[NUMBERS_AT_ONCE] = {0};
    for (int64_t at = 0, count; (count = read_numbers(from, at, before)) > 0; at += count) {
        if (read_numbers(to, at, after) != count)
            return check(false);
        for (int64_t i = 0; i < count; i++)
            if (!is_kept(before[i], after[i], from.dtype, to.dtype))
                return refuse("%s is %s, which cannot hold the %.15g in row %" PRId64, name,
                              weft_dtype_name(to.dtype), before[i],
                              (at + i) / row_length(to.shape) + 1);
    }
    return true;
}

weft_array *converted(weft_tensor from, weft_dtype dtype, weft_shape shape, const char *name) {
    const int64_t count = weft_shape_count(shape);
    weft_array *array = weft_array_new(dtype, shape, NULL);
    const weft_tensor to = weft_array_tensor(array);
    if (check(array && !weft_tensor_copy(elements_of(to, 0, count), elements_of(from, 0, count))) &&
        (dtype == from.dtype || check_kept(from, to, name)))
        return array;
    weft_array_free(array);
    return NULL;
}

/* ---- Shapes ---- */

bool rows_fit(weft_shape found, weft_shape wanted) {
    bool fit = found.rank == wanted.rank;
    for (int64_t axis = 1; fit && axis < found.rank; axis++)
        fit = wanted.dims[axis] == WEFT_ANY || wanted.dims[axis] == found.dims[axis];
    return fit;
}

/* The shape of a row, without the axes of length 1. */
static weft_shape squeezed_row(weft_shape shape) {
    weft_shape row = {1, {1}};
    for (int64_t axis = 1; axis < shape.rank; axis++)
        if (shape.dims[axis] != 1)
            row.dims[row.rank++] = shape.dims[axis];
    return row;
}

/* Rows may be flattened or unflattened, and gain or lose axes of length 1. Any other difference
 * could be an order of axes, as with channels last, so the shape stays, to be refused. A
 * scalar or a vector of a fixed length may also come as one row. */
static weft_shape shape_to_feed(weft_shape found, weft_shape wanted) {
    const bool is_one_list = weft_shape_count(found) == row_length(found) && found.rank <= 2;
    if (wanted.rank <= 1 && is_one_list && weft_shape_count(found) == weft_shape_count(wanted))
        return wanted;
    if (!found.rank || !wanted.rank || rows_fit(found, wanted))
        return found;
    const bool is_unambiguous =
        found.rank <= 2 || wanted.rank <= 2 || rows_fit(squeezed_row(found), squeezed_row(wanted));
    wanted.dims[0] = found.dims[0];
    return is_unambiguous && row_length(found) == row_length(wanted) ? wanted : found;
}

weft_array *conform(weft_array *array, const weft_value *input, const char *name) {
    const weft_tensor from = weft_array_tensor(array);
    const weft_dtype dtype = weft_value_dtype(input);
    const weft_shape shape = shape_to_feed(from.shape, weft_value_shape(input));
    if (dtype == from.dtype && rows_fit(from.shape, shape))
        return array;
    if (from.dtype == WEFT_U8 && is_float_type(dtype))
        refuse("warning: %s is given bytes, which stay 0 to 255 and are not scaled", name);
    weft_array *result = converted(from, dtype, shape, name);
    weft_array_free(array);
    return result;
}

static const char *shape_advice(weft_shape found, weft_shape wanted) {
    if (found.rank + 1 == wanted.rank && weft_shape_count(found) == row_length(wanted))
        return "save it with a first axis for the batch, as NumPy's x[None]";
    if (found.rank == 4 && wanted.rank == 4 && found.dims[3] == wanted.dims[1])
        return "save it with the channels first, as NumPy's x.transpose(0, 3, 1, 2)";
    if (found.rank == 4 && wanted.rank == 4 && found.dims[1] == wanted.dims[3])
        return "save it with the channels last, as NumPy's x.transpose(0, 2, 3, 1)";
    return "save it in the model's shape, where ? is any length";
}

bool check_rows_fit(const session *s, size_t input) {
    const char *name = s->model.input_names[input];
    if (!s->feeds[input])
        return refuse("no file has the input %s: add --inputs %s=FILE.npy", name, name);
    const weft_shape wanted = weft_value_shape(s->model.inputs.items[input]);
    const weft_shape found = weft_array_tensor(s->feeds[input]).shape;
    return rows_fit(found, wanted) ||
           refuse("the input %s is %s, but its file has %s: %s", name, text_of_shape(wanted).text,
                  text_of_shape(found).text, shape_advice(found, wanted));
}
