/* How many threads are worth starting. */
#ifndef WF_CPU_CORES_H
#define WF_CPU_CORES_H

/* The CPUs in the affinity mask, or the cgroup quota if that is less. At least 1. */
int wf_usable_cpus(void);

/* The tightest CPU quota of this process's cgroups (v1 or v2) and their ancestors, in whole CPUs
 * and at least 1; or 0 if there is none. `root` goes in front of /proc and /sys paths. */
int wf_cgroup_cpus(const char *root);

#endif
