/* A process sees the CPUs of one processor group, which has at most 64. */
#include "platform/cores.h"

#include "platform/windows/system.h"

enum { CPUS_IN_A_GROUP = 64 };

static uint64_t allowed_mask(void) {
    DWORD_PTR allowed = 0, all = 0;
    if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) && allowed)
        return allowed;
    SYSTEM_INFO system; /* The mask is 0 for a process whose threads are in several groups. */
    GetSystemInfo(&system);
    return system.dwActiveProcessorMask;
}

void wf_list_allowed_cpus(int is_allowed[WF_MOST_CPUS]) {
    const uint64_t mask = allowed_mask();
    for (int cpu = 0; cpu < WF_MOST_CPUS; cpu++)
        is_allowed[cpu] = cpu < CPUS_IN_A_GROUP && (mask >> cpu & 1);
}

int wf_usable_cpus(void) {
    const int count = __builtin_popcountll(allowed_mask());
    return count > 1 ? count : 1;
}

int wf_cgroup_cpus(const char *root) {
    (void)root;
    return 0;
}

static int64_t ask_for_second_level_cache(void) {
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION parts[6 * CPUS_IN_A_GROUP];
    DWORD bytes = sizeof parts;
    if (GetLogicalProcessorInformation(parts, &bytes))
        for (size_t i = 0; i < bytes / sizeof *parts; i++)
            if (parts[i].Relationship == RelationCache && parts[i].Cache.Level == 2)
                return parts[i].Cache.Size;
    return 512 << 10;
}

/* Asking is a call to the kernel, and this is needed during runs. */
int64_t wf_second_level_cache_bytes(void) {
    static _Atomic int64_t known;
    if (known == 0)
        known = ask_for_second_level_cache();
    return known;
}
