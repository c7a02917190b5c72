#include "support/byte_counter.h"

#include "base/memory.h"
#include "platform/memory.h"
#include "support/fixtures.h"

/* Each block's size is stored in front of it. */
static void *allocate(void *user_data, size_t bytes, size_t alignment) {
    byte_counter *counter = user_data;
    char *block = wf_allocate_from_system(NULL, WF_ALIGNMENT + bytes, alignment);
    if (!block)
        return NULL;
    memcpy(block, &bytes, sizeof bytes);
    counter->live += bytes;
    counter->total += bytes;
    if (counter->live > counter->peak)
        counter->peak = counter->live;
    return block + WF_ALIGNMENT;
}

static void release(void *user_data, void *memory) {
    char *block = (char *)memory - WF_ALIGNMENT;
    size_t bytes;
    memcpy(&bytes, block, sizeof bytes);
    ((byte_counter *)user_data)->live -= bytes;
    wf_release_to_system(NULL, block);
}

byte_counter *byte_counter_new(void) {
    byte_counter *counter = test_allocate(1, sizeof *counter);
    counter->allocator = (weft_allocator){sizeof(weft_allocator), counter, allocate, release};
    return counter;
}
