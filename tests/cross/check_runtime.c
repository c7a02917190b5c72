/* The part of Check's library that the tests call, for cross builds, where only its header is at
 * hand. Each test runs as soon as its case joins the suite. */
#include <check.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* One case at a time is being put together. */
static struct TCase {
    const TTest *test;
    int begin, end;
    unsigned seconds;
    SFun tear_down;
} current;
static int run_count, failure_count;

#ifdef _WIN32 /* It has no fork(), so a failure jumps out of the test, and a crash ends them all.  \
               */
#include <setjmp.h>

static jmp_buf end_of_test;

static _Noreturn void abandon_test(void) {
    longjmp(end_of_test, 1);
}

static int status_of_test(const TCase *tc, int index) {
    if (setjmp(end_of_test) != 0) {
        tc->tear_down();
        return EXIT_FAILURE;
    }
    tc->test->fn(index);
    tc->tear_down();
    return EXIT_SUCCESS;
}

#else /* Each test has a process of its own. */
#include <sys/wait.h>
#include <unistd.h>

static _Noreturn void abandon_test(void) {
    _exit(EXIT_FAILURE);
}

static int status_of_test(const TCase *tc, int index) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(tc->seconds);
        tc->test->fn(index);
        tc->tear_down();
        _exit(EXIT_SUCCESS);
    }
    int status = -1;
    return child < 0 || waitpid(child, &status, 0) < 0 ? -1 : status;
}

#endif

void _mark_point(const char *file, int line) {}

void _ck_assert_failed(const char *file, int line, const char *expr, const char *msg, ...) {
    (void)fprintf(stderr, "%s:%d: ", file, line);
    va_list arguments;
    va_start(arguments, msg);
    if (msg)
        (void)vfprintf(stderr, msg, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "%s\n", msg ? "" : expr);
    abandon_test();
}

TCase *tcase_create(const char *name) {
    current = (TCase){0};
    return &current;
}

void tcase_set_timeout(TCase *tc, double timeout) {
    tc->seconds = (unsigned)timeout;
}

void _tcase_add_test(TCase *tc, const TTest *ttest, int _signal, int allowed_exit_value, int start,
                     int end) {
    tc->test = ttest;
    tc->begin = start;
    tc->end = end;
}

void tcase_add_checked_fixture(TCase *tc, SFun setup, SFun teardown) {
    tc->tear_down = teardown;
}

void suite_add_tcase(Suite *s, TCase *tc) {
    for (int i = tc->begin; i < tc->end; i++, run_count++) {
        const int status = status_of_test(tc, i);
        if (status != 0) {
            (void)fprintf(stderr, "%s:%d failed with status %#x\n", tc->test->name, i, status);
            failure_count++;
        }
    }
}

Suite *suite_create(const char *name) {
    return NULL;
}

SRunner *srunner_create(Suite *s) {
    return NULL;
}

void srunner_run_all(SRunner *sr, enum print_output print_mode) {
    printf("%d of %d checks failed\n", failure_count, run_count);
}

int srunner_ntests_run(SRunner *sr) {
    return run_count;
}

int srunner_ntests_failed(SRunner *sr) {
    return failure_count;
}

void srunner_free(SRunner *sr) {}
