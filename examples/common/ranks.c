#include "ranks.h"

#include <stdio.h>
#include <stdlib.h>

weft_communicator *join_ranks(weft_executor_options *options) {
    weft_communicator_options given = WEFT_COMMUNICATOR_DEFAULTS;
    given.device = options->device;
    options->device = NULL;
    weft_communicator *ranks = weft_communicator_new(&given);
    if (!ranks) {
        (void)fprintf(stderr, "%s\n", weft_last_error());
        exit(1);
    }
    if (weft_communicator_rank(ranks) > 0 && !freopen("/dev/null", "w", stdout)) {
        perror("/dev/null");
        exit(1);
    }
    return ranks;
}

bool on_any_rank(weft_communicator *ranks, bool condition) {
    return weft_agree(ranks, condition ? WEFT_ERROR_STATE : WEFT_OK) != WEFT_OK;
}
