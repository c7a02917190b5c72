/* Check, with tests that register themselves. A file test_NAME.c is the suite NAME:
 * `test_FOLDER NAME [TEST]` runs it, or one test of it, or those named TEST/... */
#ifndef WF_TESTS_TEST_H
#define WF_TESTS_TEST_H

#include <check.h>
#include <string.h>

#include <weft/weft.h>

/* Runs `test` with `_i` from `begin` up to `end`. */
void register_test(const char *file, const TTest *test, int begin, int end);

/* The body runs `repeats` times, with `_i` counting from 0. */
#define REPEATED_TEST(name, repeats)                                                               \
    static void name##_body(int _i);                                                               \
    __attribute__((constructor)) static void name##_register(void) {                               \
        static const TTest test = {#name, name##_body, __FILE__, __LINE__};                        \
        register_test(__FILE__, &test, 0, (int)(repeats));                                         \
    }                                                                                              \
    static void name##_body(int _i __attribute__((unused)))

#define TEST(name) REPEATED_TEST(name, 1)

/* Reports a check that this machine cannot make, as "what: why". scripts/test lists them at its
 * end. */
void test_leave_out(const char *what, const char *why);

#define ASSERT_OK(call) ck_assert_msg((call) == WEFT_OK, "%s: %s", #call, weft_last_error())
#define ASSERT_BUILT(handle) ck_assert_msg((handle) != NULL, "%s: %s", #handle, weft_last_error())

#define ASSERT_MESSAGE(part)                                                                       \
    ck_assert_msg(strstr(weft_last_error(), part), "\"%s\" lacks \"%s\"", weft_last_error(), part)

#define ASSERT_FAILS(call, status, part)                                                           \
    do {                                                                                           \
        const weft_status outcome = (call);                                                        \
        ck_assert_msg(outcome == (status), "%s gave status %d, not %s; last error: %s", #call,     \
                      outcome, #status, weft_last_error());                                        \
        ASSERT_MESSAGE(part);                                                                      \
    } while (0)

#endif
