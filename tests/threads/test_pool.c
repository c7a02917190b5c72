/* The pool hands each item to one thread, and orders its work between the caller's. */
#include <unistd.h>

#include "base/memory.h"
#include "cpu/pool.h"
#include "threads/together.h"

enum { ITEMS = 101, REGIONS = 2000 };

typedef struct tally {
    int counts[ITEMS];
    const void *callers_scratch;
    atomic_bool was_helped;
} tally;

static void count_items(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    tally *t = argument;
    *(int64_t *)worker->scratch = begin;
    for (int64_t i = begin; i < end; i++)
        t->counts[i]++;
    if (worker->scratch != t->callers_scratch)
        atomic_store_explicit(&t->was_helped, true, memory_order_relaxed);
}

static weft_status share_work(wf_pool *pool, bool until_helped) {
    int64_t scratch;
    const wf_cpu cpu = {
        .threads = 3, .pool = pool, .scratch = (char *)&scratch, .scratch_bytes = sizeof scratch};
    tally t = {.callers_scratch = &scratch};
    for (int region = 1; region <= REGIONS || (until_helped && !t.was_helped); region++) {
        wf_parallel_for(&cpu, ITEMS, 1 + region % 60, count_items, &t);
        for (int i = 0; i < ITEMS; i++)
            REQUIRE(t.counts[i] == region);
        if (region % 500 == 0)
            usleep(3000); /* so that the workers fall asleep */
    }
    return WEFT_OK;
}

static weft_status compete_for_it(void *pool, int index) {
    (void)index;
    return share_work(pool, false);
}

TEST(one_caller_or_several_may_use_it) {
    wf_pool *pool = wf_pool_new(&test_allocator_new()->allocator, 3);
    ASSERT_OK(share_work(pool, true));
    run_together(compete_for_it, pool);
    wf_pool_free(pool);
}

TEST(it_may_be_freed_before_its_workers_have_started) {
    test_allocator *counter = test_allocator_new();
    for (int i = 0; i < 20; i++)
        wf_pool_free(wf_pool_new(&counter->allocator, 4));
    ck_assert_int_eq(counter->live, 0);
}
