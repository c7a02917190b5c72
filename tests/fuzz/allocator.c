#include "fuzz.h"

static void *allocate(void *user_data, size_t bytes, size_t alignment) {
    (void)user_data;
    return bytes <= (size_t)32 << 20 ? aligned_alloc(alignment, bytes) : NULL;
}

static void release(void *user_data, void *memory) {
    (void)user_data;
    free(memory);
}

const weft_allocator bounded_allocator = {sizeof(weft_allocator), NULL, allocate, release};
