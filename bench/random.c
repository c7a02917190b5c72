#include <math.h>
#include <stdlib.h>

#include "workload.h"

static double uniform(void) {
    static unsigned short state[3] = {1, 2, 3};
    return erand48(state);
}

static float normal(void) {
    return (float)(sqrt(-2 * log(1 - uniform())) * cos(2 * M_PI * uniform()));
}

weft_tensor random_tensor(workload *w, weft_dtype dtype, weft_shape shape, int64_t limit) {
    enum { FRESH = 1000003 }; /* a larger tensor repeats itself, which saves set-up time */
    weft_array *numbers = weft_array_new(WEFT_F32, shape, NULL);
    weft_array *array = w->array_count < MOST_ARRAYS ? weft_array_new(dtype, shape, NULL) : NULL;
    float *data = weft_array_tensor(numbers).data;
    const int64_t count = data ? weft_shape_count(shape) : 0;
    for (int64_t i = 0; i < count; i++)
        data[i] = i >= FRESH ? data[i - FRESH]
                  : limit    ? (float)floor(uniform() * (double)limit)
                             : normal();
    const bool filled =
        array && !weft_tensor_copy(weft_array_tensor(array), weft_array_tensor(numbers));
    weft_array_free(numbers);
    if (array)
        w->arrays[w->array_count++] = array;
    return weft_array_tensor(filled ? array : NULL);
}
