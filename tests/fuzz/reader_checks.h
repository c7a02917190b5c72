/* What every reader promises, whatever its input. */
#ifndef READER_CHECKS_H
#define READER_CHECKS_H

#include <string.h>

#include "fuzz.h"

/* Leaves a message that no reader gives, so that a failure that sets none is noticed. */
static inline void forget_last_error(void) {
    const weft_array_options too_short = {1, NULL};
    REQUIRE(!weft_array_new(WEFT_U8, WEFT_SHAPE(1), &too_short));
    REQUIRE(weft_last_status() == WEFT_ERROR_ARGUMENT);
}

/* The input is blamed, not the call, and the message names the source and then a cause. */
static inline void require_refusal(void) {
    const weft_status status = weft_last_status();
    REQUIRE(status == WEFT_ERROR_FORMAT || status == WEFT_ERROR_UNSUPPORTED ||
            status == WEFT_ERROR_MEMORY);
    REQUIRE(strncmp(weft_last_error(), "memory: ", 8) == 0 && weft_last_error()[8]);
}

static inline size_t bytes_of(weft_tensor dense) {
    return (size_t)weft_shape_count(dense.shape) * weft_dtype_size(dense.dtype);
}

static inline bool same_tensors(weft_tensor a, weft_tensor b) {
    return a.dtype == b.dtype && a.shape.rank == b.shape.rank &&
           memcmp(a.shape.dims, b.shape.dims, (size_t)a.shape.rank * sizeof(int64_t)) == 0 &&
           (bytes_of(a) == 0 || memcmp(a.data, b.data, bytes_of(a)) == 0);
}

/* Every call takes it, and all of its elements are there. */
static inline void require_usable(weft_tensor dense) {
    const weft_array_options options = {sizeof options, &bounded_allocator};
    weft_array *copy = weft_array_new(dense.dtype, dense.shape, &options);
    REQUIRE(copy && weft_tensor_copy(weft_array_tensor(copy), dense) == WEFT_OK);
    REQUIRE(same_tensors(weft_array_tensor(copy), dense));
    for (size_t i = 0; dense.dtype == WEFT_BOOL && i < bytes_of(dense); i++)
        REQUIRE(((const uint8_t *)dense.data)[i] <= 1);
    weft_array_free(copy);
}

#endif
