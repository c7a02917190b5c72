#include "platform/cores.h"
#include "platform/memory.h"
#include "support/fixtures.h"

REPEATED_TEST(touching_pages_keeps_their_contents, 2) {
    const size_t bytes = _i ? 3 << 20 : 12352;
    char *memory = wf_allocate_from_system(NULL, bytes, 64);
    ck_assert(memory && (uintptr_t)memory % 64 == 0);
    memset(memory, 7, bytes);
    wf_touch_pages(memory + 1, bytes - 1);
    wf_touch_code();
    ck_assert(memory[0] == 7 && memcmp(memory, memory + 1, bytes - 1) == 0);
    wf_release_to_system(NULL, memory);
}

TEST(the_system_reports_a_plausible_cache_and_cpus) {
    ck_assert_int_ge(wf_second_level_cache_bytes(), 64 << 10);
    int is_allowed[WF_MOST_CPUS], allowed = 0;
    wf_list_allowed_cpus(is_allowed);
    for (int cpu = 0; cpu < WF_MOST_CPUS; cpu++)
        allowed += is_allowed[cpu];
    ck_assert(wf_usable_cpus() >= 1 && wf_usable_cpus() <= allowed);
}
