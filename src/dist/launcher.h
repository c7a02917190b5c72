/* What a launcher such as mpirun or srun says of the job, through the environment. */
#ifndef WF_DIST_LAUNCHER_H
#define WF_DIST_LAUNCHER_H

#include <stdbool.h>

#include <weft/base.h>

typedef struct wf_launcher {
    bool is_present;
    const char *evidence; /* the variable that shows that there are other processes, or NULL */
    long value;           /* of that variable */
} wf_launcher;

/* Call this before MPI starts, which sets some of the variables itself. */
wf_launcher wf_find_launcher(void);

/* An MPI that does not understand the launcher runs each process as a job of its own. This refuses
 * that, given the size of MPI_COMM_WORLD. */
weft_status wf_check_launcher(const wf_launcher *launcher, int world_size);

#endif
