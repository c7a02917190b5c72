#include "support/sweep.h"

#include <errno.h>
#include <stdio.h>

#include "base/error.h"
#include "base/random.h"

#ifdef WF_TEST_HAS_JANSSON
#include <jansson.h>
#else
#define json_set_alloc_funcs(allocate, release) ((void)(allocate), (void)(release))
#endif

static struct trial {
    unsigned points;
    long failing_point;
    enum test_point failed_kind;
    atomic_long points_passed, failures, json_live;
    bool is_in_call, has_retried, has_failed_in_parser;
    int64_t (*count_failures)(void);
    int64_t earlier_failures; /* by that count */
    uint64_t observed;
} trial;

static bool has_failed(void) {
    return trial.failures ||
           (trial.count_failures && trial.count_failures() > trial.earlier_failures);
}

bool test_point_fails(enum test_point kind) {
    /* The test's own calls of malloc must succeed. */
    if (!(trial.points & kind) || (kind == TEST_MALLOC && !trial.is_in_call))
        return false;
    const bool lasts = (trial.points & TEST_LASTING) && trial.failures && !trial.has_retried;
    const bool fails = ++trial.points_passed == trial.failing_point || lasts;
    if (fails) {
        trial.failures++;
        trial.failed_kind = kind;
    }
    return fails;
}

long test_failing_point(void) {
    return trial.failing_point;
}

void test_watch_failures(int64_t (*count)(void)) {
    trial.count_failures = count;
    trial.earlier_failures = count();
}

void test_observe(const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        trial.observed = wf_random_bits(trial.observed, ((const unsigned char *)bytes)[i]);
}

/* A chain of calls may end in a NULL handle's status; the last error holds the cause. */
static void check_outcome(weft_status status, const char *what) {
    const bool is_due = has_failed() && !trial.has_retried;
    const bool may_pass =
        !is_due || trial.failed_kind == TEST_MALLOC || trial.points == TEST_SYSTEM_CALL;
    if (status ? !is_due || weft_last_status() != WEFT_ERROR_MEMORY : !may_pass)
        ck_abort_msg("%s, with point %ld of kind %u failing: status %d, \"%s\"", what,
                     trial.failing_point, trial.points, status, weft_last_error());
}

void test_begin_call(void) {
    trial.is_in_call = true;
}

bool test_must_retry(weft_status status, const char *call) {
    trial.is_in_call = false;
    check_outcome(status, call);
    if (status && status != WEFT_ERROR_MEMORY)
        ck_abort_msg("%s gave status %d for \"%s\"", call, status, weft_last_error());
    trial.has_retried = has_failed();
    return status != WEFT_OK;
}

static _Thread_local bool is_parsing_json;

#ifdef WF_TEST_HAS_JANSSON
/* The linker sends the library's calls of Jansson's parser here. */
void *__real_json_load_callback(void *give, void *argument, size_t flags, void *error);
void *__wrap_json_load_callback(void *give, void *argument, size_t flags, void *error);
void *__wrap_json_load_callback(void *give, void *argument, size_t flags, void *error) {
    is_parsing_json = true;
    void *json = __real_json_load_callback(give, argument, flags, error);
    is_parsing_json = false;
    return json;
}
#endif

/* Jansson's parser can crash if it cannot grow the buffer for a token at that token's last byte, as
 * docs/limits.md says. The buffer doubles from 16 bytes, so requests of those sizes never fail. */
static bool may_grow_token_buffer(size_t bytes) {
    return is_parsing_json && bytes > 16 && (bytes & (bytes - 1)) == 0;
}

/* TEST_MALLOC, which only Linux has, would count a call of malloc() a second time. */
static void *allocate_uncounted(size_t bytes) {
#ifdef __linux__
    void *memory = NULL;
    return posix_memalign(&memory, _Alignof(max_align_t), bytes) == 0 ? memory : NULL;
#else
    return malloc(bytes);
#endif
}

static void *allocate_for_jansson(size_t bytes) {
    /* The library repeats a parse that ran out of memory, so a failure there has to last. */
    const bool lasts = trial.has_failed_in_parser && !trial.has_retried;
    const bool fails = !may_grow_token_buffer(bytes) && (lasts || test_point_fails(TEST_JANSSON));
    if (fails && is_parsing_json)
        trial.has_failed_in_parser = true;
    void *memory = fails ? NULL : allocate_uncounted(bytes);
    if (!memory) {
        errno = ENOMEM;
        return NULL;
    }
    trial.json_live++;
    return memory;
}

static void release_for_jansson(void *memory) {
    trial.json_live -= memory != NULL;
    free(memory);
}

/* Tells whether the scenario got to its end. */
static bool run_trial(unsigned points, long point, test_scenario *scenario, void *argument) {
    test_allocator *counter = test_allocator_new();
    trial = (struct trial){.points = points, .failing_point = point};
    wf_set_error(WEFT_OK, "%s", "");
    const weft_status status = scenario(&counter->allocator, argument);
    check_outcome(status, "the scenario");
    if (counter->live || trial.json_live)
        ck_abort_msg("%ld allocations and %ld of Jansson's leak when point %ld of kind %u fails",
                     (long)counter->live, (long)trial.json_live, point, points);
    trial.points = 0;
    return status == WEFT_OK;
}

long test_sweep(unsigned points, test_scenario *scenario, void *argument) {
    json_set_alloc_funcs(allocate_for_jansson, release_for_jansson);
    run_trial(points, 0, scenario, argument);
    const uint64_t undisturbed = trial.observed;
    long point = 0;
    do {
        if (run_trial(points, ++point, scenario, argument) && trial.observed != undisturbed)
            ck_abort_msg("the results differ after point %ld of kind %u failed", point, points);
    } while (has_failed());
    json_set_alloc_funcs(malloc, free);
    if (getenv("WEFT_TEST_VERBOSE"))
        printf("swept %ld points of kind %u\n", point - 1, points);
    return point - 1;
}

void test_each_allocation_failing(test_scenario *scenario, void *argument) {
    ck_assert_msg(test_sweep(TEST_ALLOCATOR | TEST_JANSSON, scenario, argument) > 0,
                  "the scenario never used the allocator");
}
