#include <weft/distributed.h>

#include "support/fixtures.h"

/* Options structs have no padding, so their bytes can be compared. */
#define CHECK_DEFAULTS(function, type, initializer)                                                \
    {                                                                                              \
        static const type expected = initializer; /* NOLINT(bugprone-macro-parentheses) */         \
        type filled;                                                                               \
        memset(&filled, 0xff, sizeof filled);                                                      \
        ASSERT_OK(function(&filled, sizeof filled));                                               \
        ck_assert_msg(same_bytes(&filled, &expected, sizeof filled), #function);                   \
        checked++;                                                                                 \
    }

static bool same_bytes(const void *a, const void *b, size_t size) {
    return memcmp(a, b, size) == 0;
}

TEST(every_initializer_has_a_function_that_gives_the_same) {
    int checked = 0;
#include "all_defaults.h"
    ck_assert_int_ge(checked, 49);
}

TEST(an_older_struct_is_not_overrun) {
    weft_adam_options options;
    memset(&options, 0, sizeof options);
    options.weight_decay = 7;
    const size_t older = offsetof(weft_adam_options, weight_decay);
    ASSERT_OK(weft_adam_defaults(&options, older));
    ck_assert_uint_eq(options.size, older);
    ck_assert(options.learning_rate == 1e-3 && options.weight_decay == 7 && options.epsilon == 0);
}

TEST(a_newer_struct_gets_zeros_that_the_library_accepts) {
    struct {
        weft_graph_options known;
        int64_t later;
    } options = {.later = 5};
    ASSERT_OK(weft_graph_defaults(&options.known, sizeof options));
    ck_assert(options.known.size == sizeof options && options.later == 0);
    weft_graph *g = weft_graph_new_with(&options.known);
    ASSERT_BUILT(g);
    weft_graph_free(g);
}

TEST(a_bad_struct_or_size_is_refused) {
    weft_graph_options options = {3, NULL};
    ASSERT_FAILS(weft_graph_defaults(NULL, sizeof options), WEFT_ERROR_ARGUMENT, "NULL");
    const size_t sizes[] = {0, sizeof options - 1, SIZE_MAX - 7};
    for (int i = 0; i < 3; i++)
        ASSERT_FAILS(weft_graph_defaults(&options, sizes[i]), WEFT_ERROR_ARGUMENT, "cannot have");
    ck_assert_uint_eq(options.size, 3);
}
