/* The input is an IDX file, gzipped or not. A plain one must read the same once it is gzipped. */
#include "gzip.h"
#include "reader_checks.h"

static weft_array *read_checked(const uint8_t *bytes, size_t size) {
    const weft_array_options options = {sizeof options, &bounded_allocator};
    forget_last_error();
    weft_array *array = weft_read_idx_from_memory(bytes, size, &options);
    if (array)
        require_usable(weft_array_tensor(array));
    else
        require_refusal();
    return array;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    weft_array *array = read_checked(bytes, size);
    if (!is_gzip(bytes, size)) {
        size_t packed_size;
        uint8_t *packed = gzipped(bytes, size, &packed_size);
        weft_array *twin = read_checked(packed, packed_size);
        REQUIRE(!array == !twin);
        REQUIRE(!array || same_tensors(weft_array_tensor(array), weft_array_tensor(twin)));
        weft_array_free(twin);
        free(packed);
    }
    REQUIRE(!array || !read_checked(bytes, size - 1));
    weft_array_free(array);
    return 0;
}
