/* A long training run, with more batch sizes than its plan's cache holds, keeps its memory flat. */
#include <malloc.h>
#include <stdio.h>
#include <sys/resource.h>

#include "base/error.h"
#include "base/random.h"
#include "faults/c_library.h"
#include "support/fixtures.h"
#include "support/small_model.h"

/* A sanitizer's heap is its own, and its steps are many times slower. */
enum { STEPS = TEST_HOOKS_MALLOC ? 100000 : 5000, STAGES = 10, SIZES = 24, CACHED = 16 };

typedef struct usage {
    size_t live_bytes, heap_in_use, heap_size;
    long peak_resident_kib;
} usage;

static size_t live_bytes;
static long allocations;

/* The size is kept in front of the memory, which must stay aligned. */
enum { HEADER_BYTES = 64 };

static void *allocate(void *user_data, size_t bytes, size_t alignment) {
    (void)user_data;
    size_t *header =
        alignment <= HEADER_BYTES ? aligned_alloc(HEADER_BYTES, HEADER_BYTES + bytes) : NULL;
    if (!header)
        return NULL;
    *header = bytes;
    live_bytes += bytes;
    allocations++;
    return (char *)header + HEADER_BYTES;
}

static void release(void *user_data, void *memory) {
    (void)user_data;
    size_t *header = (size_t *)((char *)memory - HEADER_BYTES);
    live_bytes -= *header;
    free(header);
}

static usage measure(void) {
    struct rusage process;
    getrusage(RUSAGE_SELF, &process);
    usage now = {live_bytes, .peak_resident_kib = process.ru_maxrss};
#if TEST_HOOKS_MALLOC && (__GLIBC__ > 2 || __GLIBC_MINOR__ >= 33)
    const struct mallinfo2 heap = mallinfo2();
    now.heap_in_use = heap.uordblks + heap.hblkhd;
    now.heap_size = heap.arena + heap.hblkhd;
#endif
    return now;
}

/* Sizes come at random, except that a stage ends with each in turn. So the same programs are cached
 * whenever the memory is measured. */
static weft_status train_for_a_stage(const small_model *m, weft_plan *plan, uint64_t stage) {
    for (uint64_t left = STEPS / STAGES; left-- > 0;) {
        const uint64_t seed = wf_random_bits(stage, left);
        WF_TRY(small_model_feed(m, plan, 16 + 2 * (int64_t)(left < SIZES ? left : seed % SIZES),
                                seed));
        WF_TRY(weft_run(plan));
    }
    return WEFT_OK;
}

TEST(memory_stays_flat) {
    const small_model m =
        small_model_new(&(weft_allocator){sizeof(weft_allocator), NULL, allocate, release});
    weft_executor *executor = weft_executor_new(m.graph, NULL);
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.cached_shapes = CACHED;
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(m.loss, m.update), &options);
    usage after[STAGES];
    for (uint64_t stage = 0; stage < STAGES; stage++) {
        ASSERT_OK(train_for_a_stage(&m, plan, stage));
        after[stage] = measure();
    }
    for (const usage *now = after; now < after + STAGES; now++) {
        if (getenv("WEFT_TEST_VERBOSE"))
            printf("step %6d: %zu bytes live; heap %zu in use of %zu; peak resident %ld KiB\n",
                   (int)(now - after + 1) * (STEPS / STAGES), now->live_bytes, now->heap_in_use,
                   now->heap_size, now->peak_resident_kib);
        ck_assert_uint_eq(now->live_bytes, after->live_bytes);
        /* What malloc keeps for reuse varies a little. A byte lost per step would be more. */
        ck_assert_uint_le(now->heap_in_use, after->heap_in_use + STEPS * 3 / 4);
        ck_assert_uint_le(now->heap_size, after->heap_size + after->heap_size / 4);
    }
    ck_assert_int_gt(allocations, STEPS); /* so programs were dropped and compiled throughout */
    ck_assert_double_lt(test_at(test_fetch(plan, m.loss), 0), log(SMALL_MODEL_CLASSES));
    weft_executor_free(executor);
    weft_graph_free(m.graph);
    ck_assert_uint_eq(live_bytes, 0);
}
