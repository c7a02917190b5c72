/* The input is a .npy file. */
#include "reader_checks.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    const weft_array_options options = {sizeof options, &bounded_allocator};
    forget_last_error();
    weft_array *array = weft_read_npy_from_memory(bytes, size, &options);
    if (!array) {
        require_refusal();
        return 0;
    }
    const weft_tensor tensor = weft_array_tensor(array);
    REQUIRE(bytes_of(tensor) <= 4 * size); /* int8 becomes i32 */
    require_usable(tensor);
    weft_array_free(array);

    REQUIRE(!weft_read_npy_from_memory(bytes, size - 1, &options));
    REQUIRE(weft_last_status() == WEFT_ERROR_FORMAT);
    return 0;
}
