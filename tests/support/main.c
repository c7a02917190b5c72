#include <stdio.h>
#include <stdlib.h>

#include "support/fixtures.h"

enum { MAX_TESTS = 8192, TIMEOUT_SECONDS = 300 };

static struct entry {
    const char *file;
    const TTest *test;
    int begin, end;
} entries[MAX_TESTS];
static int entry_count;

void register_test(const char *file, const TTest *test, int begin, int end) {
    if (entry_count == MAX_TESTS)
        abort();
    entries[entry_count++] = (struct entry){file, test, begin, end};
}

void test_leave_out(const char *what, const char *why) {
    const char *path = getenv("WEFT_TEST_LEFT_OUT");
    FILE *list = path ? fopen(path, "a") : stderr;
    ck_assert_ptr_nonnull(list);
    ck_assert_int_gt(fprintf(list, "%s: %s\n", what, why), 0);
    ck_assert_int_eq(path ? fclose(list) : 0, 0);
}

static bool is_named(const char *name, const char *wanted) {
    const size_t length = strlen(wanted);
    return strncmp(name, wanted, length) == 0 && (name[length] == '\0' || name[length] == '/');
}

static bool is_selected(const struct entry *entry, int argc, char **argv) {
    char file_name[256];
    (void)snprintf(file_name, sizeof file_name, "/test_%s.c", argc > 1 ? argv[1] : "");
    return (argc < 2 || strstr(entry->file, file_name)) &&
           (argc < 3 || is_named(entry->test->name, argv[2]));
}

int main(int argc, char **argv) {
    Suite *suite = suite_create(argc > 1 ? argv[1] : "all");
    for (const struct entry *entry = entries; entry < entries + entry_count; entry++) {
        if (!is_selected(entry, argc, argv))
            continue;
        TCase *tcase = tcase_create(entry->test->name);
        tcase_set_timeout(tcase, TIMEOUT_SECONDS);
        tcase_add_loop_test(tcase, entry->test, entry->begin, entry->end);
        tcase_add_checked_fixture(tcase, NULL, test_clean_up);
        suite_add_tcase(suite, tcase);
    }
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    const bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
