/* What takes the place of the simulator's controls when tests/cuda runs on a real GPU. Counts are
 * 0, and the tests do not look at them. A test that needs a control says REQUIRE_SIMULATOR(). */
#include "cuda/where.h"

static void refuse(const char *control) {
    ck_abort_msg("%s needs the simulator, but the test lacks REQUIRE_SIMULATOR()", control);
}

/* A GPU chooses for itself. */

void wf_sim_set_seed(uint64_t seed) {
    (void)seed;
}

void wf_sim_offer_epilogues(bool offers) {
    (void)offers;
}

/* Nothing counts. */

wf_sim_census *wf_sim_count_into(wf_sim_census *census) {
    (void)census;
    return NULL;
}

int64_t wf_sim_call_count(const char *name) {
    (void)name;
    return 0;
}

int64_t wf_sim_fragment_products(void) {
    return 0;
}

int64_t wf_sim_injected_count(void) {
    return 0;
}

int64_t wf_sim_live_objects(void) {
    return 0;
}

size_t wf_sim_memory_in_use(void) {
    return 0;
}

/* Nothing can be made to fail. */

void wf_sim_set_capability(int capability) {
    (void)capability;
    refuse(__func__);
}

void wf_sim_set_memory_limit(size_t bytes) {
    (void)bytes;
    refuse(__func__);
}

void wf_sim_fail_call(const char *name, int64_t skipped, int error) {
    (void)name;
    (void)skipped;
    (void)error;
    refuse(__func__);
}

void wf_sim_set_faulted(bool faulted) {
    (void)faulted;
    refuse(__func__);
}
