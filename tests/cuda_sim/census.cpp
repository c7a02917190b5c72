/* Counting launches and copies. streams.cpp counts the host's waits, and hazards.cpp the bytes. */
#include <cstring>
#include <utility>

#include "cuda_sim/sim.h"

namespace wf_sim {

wf_sim_census *current_census;

static bool runs_dry;

bool count_work(const Work &work) {
    const bool is_launch = work.code || strstr(work.kind, "cuBLAS");
    const bool is_copy = strcmp(work.kind, "a copy") == 0 || strcmp(work.kind, "a fill") == 0;
    if (work.census) {
        work.census->launches += is_launch;
        work.census->copies += is_copy;
    }
    return !(is_launch && runs_dry);
}

} // namespace wf_sim

wf_sim_census *wf_sim_count_into(wf_sim_census *census) {
    const auto held = wf_sim::lock();
    return std::exchange(wf_sim::current_census, census);
}

void wf_sim_set_dry(bool is_dry) {
    const auto held = wf_sim::lock();
    wf_sim::runs_dry = is_dry;
}
