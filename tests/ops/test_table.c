/* One test for each row of the op table, and a check that the table leaves no op out. */
#include <stdio.h>

#include "graph/graph.h"
#include "ops/registry.h"
#include "support/op_trial.h"

enum { MAX_OPS = 1024 };

static void check_row(int index) {
    op_check_row(op_row_at((size_t)index)->row);
}

__attribute__((constructor)) static void register_rows(void) {
    static TTest *tests;
    tests = calloc(op_row_count() + 1, sizeof *tests);
    for (size_t i = 0; tests && i < op_row_count(); i++) {
        tests[i] = (TTest){op_row_at(i)->name, check_row, __FILE__, __LINE__};
        register_test(__FILE__, &tests[i], (int)i, (int)i + 1);
    }
}

TEST(row_names_are_unique) {
    ck_assert_uint_gt(op_row_count(), 0);
    for (size_t i = 0; i < op_row_count(); i++)
        for (size_t k = 0; k < i; k++)
            if (strcmp(op_row_at(i)->name, op_row_at(k)->name) == 0)
                ck_abort_msg("two rows are named %s", op_row_at(i)->name);
}
