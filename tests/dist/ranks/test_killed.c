/* The two halves of check_killed_rank, which sets WEFT_TEST_CHECKPOINT. */
#include <signal.h>

#include "dist/model.h"
#include "dist/ranks/ranks.h"

enum { FATAL_STEP = 3 };

static void take_step(const model *m, int step) {
    ASSERT_OK(test_run(m->plan, FEEDS({m->x, own_rows(images_of(step), false)},
                                      {m->labels, own_rows(labels_of(step), false)})));
}

TEST(before) {
    const char *path = getenv("WEFT_TEST_CHECKPOINT");
    const model m = new_model(all_ranks(), (recipe){0});
    for (int step = 0; step <= FATAL_STEP; step++) {
        if (step == FATAL_STEP && own_rank() == 1)
            (void)raise(SIGKILL);
        take_step(&m, step);
        ASSERT_OK(weft_distributed_save(m.executor, all_ranks(), path, NULL));
    }
    free_model(&m);
}

TEST(after) {
    const model m = new_model(all_ranks(), (recipe){0}), unbroken = new_model(NULL, (recipe){0});
    ASSERT_OK(weft_distributed_load(m.executor, all_ranks(), getenv("WEFT_TEST_CHECKPOINT"), NULL));
    take_step(&m, FATAL_STEP);
    train_alone(&unbroken, 0, FATAL_STEP + 1);
    assert_same_variables(&m, &unbroken, 1e-5);
    free_model(&unbroken);
    free_model(&m);
}
