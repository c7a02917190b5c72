/* For programs that run alone or under mpirun. */
#ifndef EXAMPLES_RANKS_H
#define EXAMPLES_RANKS_H

#include <weft/distributed.h>

/* Connects the ranks, and leaves the standard output to rank 0. The communicator takes over the
 * options' device. Exits with a message on failure. */
weft_communicator *join_ranks(weft_executor_options *options);

/* Collective: whether `condition` holds on any rank. */
bool on_any_rank(weft_communicator *ranks, bool condition);

#endif
