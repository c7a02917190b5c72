#include <stdlib.h>

#include "platform/modules.h"
#include "support/fixtures.h"

TEST(a_module_that_is_nowhere_is_named) {
    wf_loaded_module loaded;
    const char *problem = wf_load_module("WEFT_UNSET_VARIABLE", "weft_absent", "symbol", &loaded);
    ck_assert_ptr_nonnull(problem);
    ck_assert_str_eq(loaded.path, "libweft_absent.so");
}

TEST(the_variable_chooses_the_file) {
    wf_loaded_module loaded;
    ck_assert_int_eq(setenv("WEFT_CHOSEN_MODULE", test_path("absent.so"), 1), 0);
    ck_assert_ptr_nonnull(wf_load_module("WEFT_CHOSEN_MODULE", "weft_absent", "symbol", &loaded));
    ck_assert_str_eq(loaded.path, test_path("absent.so"));
}
