#include <stdio.h>
#include <stdlib.h>

#include "support/test.h"

enum { MAX_TESTS = 4096, TIMEOUT_SECONDS = 300 };

static struct entry {
    const char *file;
    const TTest *test;
    int repeats;
} entries[MAX_TESTS];
static int entry_count;

void register_test(const char *file, const TTest *test, int repeats) {
    if (entry_count == MAX_TESTS)
        abort();
    entries[entry_count++] = (struct entry){file, test, repeats};
}

static bool is_selected(const struct entry *entry, int argc, char **argv) {
    char file_name[256];
    (void)snprintf(file_name, sizeof file_name, "/test_%s.c", argc > 1 ? argv[1] : "");
    return (argc < 2 || strstr(entry->file, file_name)) &&
           (argc < 3 || strcmp(entry->test->name, argv[2]) == 0);
}

int main(int argc, char **argv) {
    Suite *suite = suite_create(argc > 1 ? argv[1] : "all");
    for (const struct entry *entry = entries; entry < entries + entry_count; entry++) {
        if (!is_selected(entry, argc, argv))
            continue;
        TCase *tcase = tcase_create(entry->test->name);
        tcase_set_timeout(tcase, TIMEOUT_SECONDS);
        tcase_add_loop_test(tcase, entry->test, 0, entry->repeats);
        suite_add_tcase(suite, tcase);
    }
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    const bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
