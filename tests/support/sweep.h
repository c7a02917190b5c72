/* Running a scenario once for each point at which something could be refused, with that point
 * failing. test_each_allocation_failing() is the usual case. */
#ifndef WF_TESTS_SWEEP_H
#define WF_TESTS_SWEEP_H

#include "support/fixtures.h"

/* What fails. Those after the first two need the hooks of tests/faults. */
enum test_point {
    TEST_ALLOCATOR = 1, /* the allocator that the scenario is given */
    TEST_JANSSON = 2,
    TEST_PIECE = 4, /* a region's piece, or a list's or map's item: the allocator sees only a few */
    TEST_THREAD = 8,
    TEST_MALLOC = 16, /* within the C library, which may do without */
    TEST_SYSTEM_CALL = 32,
    TEST_DEVICE = 64,
    TEST_LASTING = 128 /* with any of those: later points fail too, until the call is retried */
};

/* It frees all that it made, and returns its first failure that it did not retry. */
typedef weft_status test_scenario(const weft_allocator *allocator, void *argument);

/* Checks that each failure is reported as WEFT_ERROR_MEMORY, that nothing leaks, and that a
 * scenario which succeeds observes what it does undisturbed. Returns the number of points. With
 * WEFT_TEST_VERBOSE set, it prints that too. */
long test_sweep(unsigned points, test_scenario *scenario, void *argument);

/* Makes a call that returns a status. If that meets the failure, it must report it, and then
 * succeed when it is made again. */
#define RETRIED(call)                                                                              \
    do                                                                                             \
        test_begin_call();                                                                         \
    while (test_must_retry((call), #call))

/* RETRIED(made(plan = weft_compile(...))) */
static inline weft_status made(const void *handle) {
    return handle ? WEFT_OK : weft_last_status();
}

void test_begin_call(void);
bool test_must_retry(weft_status status, const char *call);

void test_observe(const void *bytes, size_t size);

/* ---- For hooks ---- */

/* Counts a point of this kind, and tells whether it is to fail. */
bool test_point_fails(enum test_point kind);

/* For a hook that counts by itself: which point is to fail, from 1, or 0 for none; and how to have
 * the sweep ask whether it has. */
long test_failing_point(void);
void test_watch_failures(int64_t (*count)(void));

#endif
