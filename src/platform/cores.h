/* The cores that this process may use, and their caches. */
#ifndef WF_PLATFORM_CORES_H
#define WF_PLATFORM_CORES_H

#include <stdint.h>

enum { WF_MOST_CPUS = 8192 };

/* Sets an entry to 1 if this thread may run on that CPU, and otherwise to 0. */
void wf_list_allowed_cpus(int is_allowed[WF_MOST_CPUS]);

/* The CPUs in the affinity mask, or the cgroup quota if that is less. At least 1. */
int wf_usable_cpus(void);

/* The tightest CPU quota of this process's cgroups (v1 or v2) and their ancestors, in whole CPUs
 * and at least 1; or 0 if there is none. `root` goes in front of /proc and /sys paths. */
int wf_cgroup_cpus(const char *root);

/* Of one core, or a modest guess if the system cannot tell quickly. */
int64_t wf_second_level_cache_bytes(void);

#endif
