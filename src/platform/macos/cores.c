/* macOS has neither affinity masks nor quotas. On Apple's processors "perflevel0" describes the
 * performance cores. */
#include "platform/cores.h"

#include <stddef.h>
#include <sys/sysctl.h>

/* Or 0 if this system lacks it. Some are 32 bits wide, and fill the low bytes. */
static int64_t system_number(const char *name) {
    int64_t number = 0;
    size_t size = sizeof number;
    return sysctlbyname(name, &number, &size, NULL, 0) == 0 ? number : 0;
}

void wf_list_allowed_cpus(int is_allowed[WF_MOST_CPUS]) {
    const int64_t count = system_number("hw.logicalcpu");
    for (int cpu = 0; cpu < WF_MOST_CPUS; cpu++)
        is_allowed[cpu] = cpu < count;
}

/* The pool shares work equally, so a thread on an efficiency core would hold up the others. */
int wf_usable_cpus(void) {
    const int64_t fast = system_number("hw.perflevel0.logicalcpu");
    const int64_t count = fast > 0 ? fast : system_number("hw.logicalcpu");
    return count > 1 ? (int)count : 1;
}

int wf_cgroup_cpus(const char *root) {
    (void)root;
    return 0;
}

static int64_t ask_for_second_level_cache(void) {
    const int64_t sharers = system_number("hw.perflevel0.cpusperl2");
    const int64_t bytes = sharers > 0 ? system_number("hw.perflevel0.l2cachesize") / sharers
                                      : system_number("hw.l2cachesize");
    return bytes > 0 ? bytes : 512 << 10;
}

/* Asking is a call to the kernel, and this is needed during runs. */
int64_t wf_second_level_cache_bytes(void) {
    static _Atomic int64_t known;
    if (known == 0)
        known = ask_for_second_level_cache();
    return known;
}
