/* Running one function on several threads at once. Check's assertions take a lock, which would hide
 * races from ThreadSanitizer, so the function returns a status instead. */
#ifndef WF_TESTS_THREADS_TOGETHER_H
#define WF_TESTS_THREADS_TOGETHER_H

#include "base/error.h"
#include "support/fixtures.h"

enum { THREADS = 4 };

/* Calls `work` with each index below THREADS, and fails the test if any of those calls does. */
void run_together(weft_status (*work)(void *shared, int index), void *shared);

#define REQUIRE(condition)                                                                         \
    WF_TRY((condition) ? WEFT_OK                                                                   \
                       : wf_fail(WEFT_ERROR_DATA, "line %d: not %s; last error: %s", __LINE__,     \
                                 #condition, weft_last_error()))

#endif
