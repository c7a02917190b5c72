#include "base/memory.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/options.h"
#include "platform/memory.h"

weft_status wf_choose_allocator(weft_allocator *allocator, const weft_allocator *given,
                                const weft_allocator *fallback) {
    const weft_allocator libc = {sizeof libc, NULL, wf_allocate_from_system, wf_release_to_system};
    if (!given) {
        *allocator = fallback ? *fallback : libc;
        return WEFT_OK;
    }
    *allocator = (weft_allocator)WEFT_ALLOCATOR_DEFAULTS;
    WF_TRY(WF_READ_OPTIONS(allocator, given));
    if (!allocator->allocate || !allocator->release)
        return wf_fail(WEFT_ERROR_ARGUMENT, "an allocator needs both allocate and release");
    return WEFT_OK;
}

static size_t saturating_product(size_t count, size_t item_size) {
    size_t bytes;
    return __builtin_mul_overflow(count, item_size, &bytes) ? SIZE_MAX : bytes;
}

void *wf_allocate(const weft_allocator *allocator, size_t bytes) {
    void *memory = NULL;
    if (bytes <= WF_MAX_BYTES)
        memory = allocator->allocate(allocator->user_data, wf_allocated_bytes(bytes), WF_ALIGNMENT);
    if (!memory)
        wf_set_error(WEFT_ERROR_MEMORY, "out of memory: cannot allocate %zu bytes", bytes);
    return memory;
}

void *wf_allocate_zeroed(const weft_allocator *allocator, size_t count, size_t item_size) {
    const size_t bytes = saturating_product(count, item_size);
    void *memory = wf_allocate(allocator, bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

void wf_release(const weft_allocator *allocator, void *memory) {
    if (memory)
        allocator->release(allocator->user_data, memory);
}

/* AddressSanitizer is told which bytes of a block are handed out, or it would miss overruns. */
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define WF_SANITIZES_ADDRESSES
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(WF_SANITIZES_ADDRESSES)
#include <sanitizer/asan_interface.h>
enum { GAP_BYTES = 1 };
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)0)
enum { GAP_BYTES = 0 };
#endif

void wf_make_addressable(const void *memory, size_t bytes) {
    (void)memory;
    (void)bytes;
    ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
}

struct wf_region_block {
    struct wf_region_block *older;
    size_t capacity;
    bool is_for_one_piece;
    _Alignas(max_align_t) char bytes[];
};

enum { LARGE_PIECE = 16 << 10 };

/* Blocks double in size. But what is left of a block is lost when the next is added, and a model's
 * weights alternate with its small nodes. So a large piece gets a block that it fills, and the
 * blocks after that one start small again. */
static size_t next_capacity(const wf_region *region, size_t needed) {
    enum { SMALLEST = 4096, LARGEST = 1 << 20 };
    if (needed >= LARGE_PIECE)
        return needed;
    const size_t last = region->newest && !region->newest->is_for_one_piece ? region->capacity : 0;
    return (size_t)wf_max(wf_min(wf_max(2 * (int64_t)last, SMALLEST), LARGEST), (int64_t)needed);
}

static weft_status add_block(wf_region *region, size_t needed) {
    const size_t capacity = next_capacity(region, needed);
    struct wf_region_block *block = wf_allocate(region->allocator, sizeof *block + capacity);
    if (!block)
        return WEFT_ERROR_MEMORY;
    block->older = region->newest;
    block->capacity = capacity;
    block->is_for_one_piece = needed >= LARGE_PIECE;
    ASAN_POISON_MEMORY_REGION(block->bytes, capacity);
    *region = (wf_region){region->allocator, block, 0, capacity};
    return WEFT_OK;
}

void *wf_region_allocate(wf_region *region, size_t count, size_t item_size) {
    const size_t asked = saturating_product(count, item_size);
    if (asked > WF_MAX_BYTES)
        return wf_allocate(region->allocator, asked); /* which refuses, and says why */
    const size_t bytes = (size_t)wf_round_up((int64_t)asked + GAP_BYTES, _Alignof(max_align_t));
    const bool fits = region->newest && bytes <= region->capacity - region->used;
    if ((!fits && add_block(region, bytes)) || !region->newest)
        return NULL;
    void *piece = region->newest->bytes + region->used;
    region->used += bytes;
    ASAN_UNPOISON_MEMORY_REGION(piece, asked);
    return memset(piece, 0, asked);
}

char *wf_region_format(wf_region *region, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = wf_region_allocate(region, length < 0 ? SIZE_MAX : (size_t)length + 1, 1);
    if (text) {
        va_start(arguments, format);
        (void)vsnprintf(text, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
    return text;
}

static void release_newest_block(wf_region *region) {
    struct wf_region_block *older = region->newest->older;
    ASAN_UNPOISON_MEMORY_REGION(region->newest->bytes, region->newest->capacity);
    wf_release(region->allocator, region->newest);
    region->newest = older;
}

void wf_region_rewind(wf_region *region, const void *piece) {
    while ((uintptr_t)piece - (uintptr_t)region->newest->bytes >= region->newest->capacity)
        release_newest_block(region);
    region->capacity = region->newest->capacity;
    region->used = (uintptr_t)piece - (uintptr_t)region->newest->bytes;
    ASAN_POISON_MEMORY_REGION(piece, region->capacity - region->used);
}

void wf_region_release(wf_region *region) {
    while (region->newest)
        release_newest_block(region);
    region->used = region->capacity = 0;
}

size_t wf_region_bytes(const wf_region *region) {
    size_t bytes = 0;
    for (const struct wf_region_block *block = region->newest; block; block = block->older)
        bytes += wf_allocated_bytes(sizeof *block + block->capacity);
    return bytes;
}

weft_status wf_reserve(const weft_allocator *allocator, void *items, size_t *capacity,
                       size_t needed, size_t item_size) {
    if (needed <= *capacity)
        return WEFT_OK;
    const size_t doubled = 2 * *capacity + 8;
    const size_t new_capacity = needed > doubled ? needed : doubled;
    void *grown = wf_allocate(allocator, saturating_product(new_capacity, item_size));
    if (!grown)
        return WEFT_ERROR_MEMORY;
    void *old;
    memcpy(&old, items, sizeof old);
    if (old)
        memcpy(grown, old, *capacity * item_size);
    wf_release(allocator, old);
    memcpy(items, &grown, sizeof grown);
    *capacity = new_capacity;
    return WEFT_OK;
}
