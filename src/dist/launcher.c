#include "dist/launcher.h"

#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/error.h"

typedef struct variable {
    const char *name;
    long alone;          /* its value in a job of one process */
    bool shows_launcher; /* even with that value */
} variable;

/* The first that is set decides. Slurm's count follows the others, because under mpirun it counts
 * mpirun's daemons. An interactive shell under Slurm is a step too, of one task, where MPI may not
 * start. Some launchers give only a rank. */
static const variable variables[] = {{"OMPI_COMM_WORLD_SIZE", 1, true},
                                     {"PMI_SIZE", 1, true},
                                     {"MV2_COMM_WORLD_SIZE", 1, true},
                                     {"PMI_ID", 0, true},
                                     {"SLURM_STEP_NUM_TASKS", 1, false},
                                     {"PMIX_RANK", 0, true},
                                     {"PMI_RANK", 0, true},
                                     {"MV2_COMM_WORLD_RANK", 0, true},
                                     {"PALS_RANKID", 0, true}};

wf_launcher wf_find_launcher(void) {
    wf_launcher found = {0};
    for (size_t i = 0; i < WF_LENGTH(variables) && !found.is_present; i++) {
        const char *text = getenv(variables[i].name);
        if (!text)
            continue;
        found.value = strtol(text, NULL, 10);
        found.evidence = found.value > variables[i].alone ? variables[i].name : NULL;
        found.is_present = found.evidence || variables[i].shows_launcher;
    }
    return found;
}

weft_status wf_check_launcher(const wf_launcher *launcher, int world_size) {
    if (world_size > 1 || !launcher->evidence)
        return WEFT_OK;
    return wf_fail(
        WEFT_ERROR_UNSUPPORTED,
        "the launcher started several processes (%s is %ld), but MPI sees only this "
        "one: use the launcher of the MPI that Weft was built with, or srun's --mpi option",
        launcher->evidence, launcher->value);
}
