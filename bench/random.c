#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "workload.h"

/* The sequence that POSIX defines for erand48(), which Windows lacks. */
static double uniform(void) {
    static uint64_t state = 0x000300020001;
    state = (state * 0x5deece66d + 11) & 0xffffffffffff;
    return (double)state * 0x1p-48;
}

static float normal(void) {
    return (float)(sqrt(-2 * log(1 - uniform())) * cos(2 * M_PI * uniform()));
}

weft_tensor random_tensor(workload *w, weft_dtype dtype, weft_shape shape, int64_t limit) {
    enum { FRESH = 200003 }; /* a larger tensor repeats itself, which saves set-up time */
    static float numbers[FRESH];
    weft_array *array = w->array_count < MOST_ARRAYS ? weft_array_new(dtype, shape, NULL) : NULL;
    const weft_tensor tensor = weft_array_tensor(array);
    if (!array)
        return tensor;
    w->arrays[w->array_count++] = array;
    const int64_t count = weft_shape_count(shape), fresh = count < FRESH ? count : FRESH;
    for (int64_t i = 0; i < fresh; i++)
        numbers[i] = limit ? (float)floor(uniform() * (double)limit) : normal();
    if (weft_tensor_copy(weft_tensor_view(tensor.data, dtype, WEFT_SHAPE(fresh), 0),
                         WEFT_TENSOR(numbers, fresh)))
        return weft_array_tensor(NULL);
    const size_t size = weft_dtype_size(dtype);
    for (int64_t at = fresh; at < count; at += fresh)
        memcpy((char *)tensor.data + (size_t)at * size, tensor.data,
               (size_t)(count - at < fresh ? count - at : fresh) * size);
    return tensor;
}
