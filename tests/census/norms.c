/* Holds each norm, in each direction, to 1.1 times the bytes that its algorithm needs. That is each
 * input and output once. If a set does not fit on the chip, x (and dy) must be read again after the
 * set has been summed. The simulated GPU has 64 KB of shared memory. */
#include <stdio.h>

#include "census/census.h"

static const struct {
    const char *workload;
    int multiprocessors;
    int reads[2]; /* of x: forward, and backward with dy */
} norms[] = {
    {"layernorm-256x128", 108, {1, 1}},
    {"layernorm-128x256-bf16", 108, {1, 1}},
    {"rmsnorm-64x768", 108, {1, 1}},
    {"rmsnorm-96x512-f16", 108, {1, 1}},
    {"groupnorm-2x32x14x14", 108, {1, 1}},
    {"groupnorm-2x32x14x14-f16-last", 108, {1, 1}},
    {"groupnorm-1x8x96x96", 8, {1, 1}}, /* the backward pass takes two turns */
    {"groupnorm-1x16x48x48-last", 108, {2, 2}},
    {"instancenorm-2x16x16x16-bf16", 108, {1, 1}},
    {"instancenorm-2x32x14x14-last", 108, {1, 1}},
    {"batchnorm-8x16x14x14", 108, {1, 1}},
    {"batchnorm-5x2x64x64", 108, {2, 2}},
    {"batchnorm-12x16x14x14-f16-last", 108, {2, 2}},
};

bool check_norms(void) {
    bool holds = true;
    printf("%-32s %8s %8s  (bytes moved over bytes needed)\n", "norm", "forward", "backward");
    for (size_t i = 0; i < sizeof norms / sizeof norms[0]; i++) {
        wf_sim_set_multiprocessors(norms[i].multiprocessors);
        census c;
        if (!take_census(&(census_request){.workload = norms[i].workload}, &c))
            return false;
        printf("%-32s", norms[i].workload);
        for (int backward = 0; backward < 2; backward++) {
            const norm_traffic *t = &c.norms[backward];
            const int64_t again = (norms[i].reads[backward] - 1) * (1 + backward) * t->x_bytes;
            const double ratio = (double)t->moved_bytes / (double)(t->least_bytes + again);
            const bool is_near = ratio > 0.9 && ratio <= 1.1; /* less is a mistake in this table */
            printf(" %8.3f%s", ratio, is_near ? "" : " FAILED");
            holds &= is_near;
        }
        printf("\n");
    }
    return holds;
}
