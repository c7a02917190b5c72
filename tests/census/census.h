/* What one step of a workload does on the simulated GPU. docs/contributing/simulator.md says how
 * each figure is obtained. */
#ifndef WF_TESTS_CENSUS_CENSUS_H
#define WF_TESTS_CENSUS_CENSUS_H

#include <stdbool.h>

#include "cuda_sim/control.h"

typedef struct census_request {
    const char *workload;  /* as weft-bench names it */
    const char *precision; /* tf32, bf16, f16 or NULL */
    bool is_dry;           /* no kernel runs, so no bytes are counted */
    bool prints;           /* a row for each node, and the totals */
} census_request;

typedef struct norm_traffic {
    int64_t moved_bytes, least_bytes, x_bytes;
} norm_traffic;

typedef struct census {
    wf_sim_census total;
    int64_t kernel_calls, cpu_kernel_calls; /* by the plans' reports */
    int64_t least_bytes;                    /* the sum of what each node must read and write */
    norm_traffic norms[2];                  /* of all the norms: forward, then backward */
} census;

/* Prints the reason if it fails. */
bool take_census(const census_request *request, census *result);

/* Whether every norm moves little more than it must. Prints each one's ratios. */
bool check_norms(void);

#endif
