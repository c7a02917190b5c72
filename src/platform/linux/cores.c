#include "platform/cores.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { TEXT_BYTES = 4096 };

/* The start of a file, or "" if it cannot be read. */
static void read_text(const char *folder, const char *name, char text[TEXT_BYTES]) {
    char path[PATH_MAX];
    text[0] = '\0';
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path)
        return;
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    const ssize_t length = read(file, text, TEXT_BYTES - 1);
    text[length > 0 ? length : 0] = '\0';
    close(file);
}

/* 0 stands for no limit. */
static int tighter(int a, int b) {
    return a == 0 || (b != 0 && b < a) ? b : a;
}

/* A fraction of a CPU is dropped: a spinning thread would use it up and stall all the others. */
static int quota_in(const char *folder, bool version_2) {
    char text[TEXT_BYTES];
    char *rest = NULL;
    read_text(folder, version_2 ? "cpu.max" : "cpu.cfs_quota_us", text);
    const int64_t quota = strtoll(text, &rest, 10); /* "max" and -1 mean none */
    if (!version_2)
        read_text(folder, "cpu.cfs_period_us", text);
    const int64_t period = strtoll(version_2 ? rest : text, NULL, 10);
    if (quota <= 0 || period <= 0)
        return 0;
    const int64_t cpus = quota < period ? 1 : quota / period;
    return cpus < INT_MAX ? (int)cpus : INT_MAX;
}

/* A container often has its own group mounted as the top, where the walk upwards ends. */
static int quota_of_group(const char *root, const char *controllers, const char *group) {
    char folder[PATH_MAX];
    const int length =
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, controllers, group);
    if (length < 0 || length >= (int)sizeof folder)
        return 0;
    char *const below_mount = folder + length - strlen(group);
    int cpus = 0;
    for (char *end = folder + length; end; end = strrchr(below_mount, '/')) {
        *end = '\0';
        cpus = tighter(cpus, quota_in(folder, *controllers == '\0'));
    }
    return cpus;
}

static bool lists_cpu(const char *controllers) {
    for (const char *at = strstr(controllers, "cpu"); at; at = strstr(at + 1, "cpu"))
        if ((at == controllers || at[-1] == ',') && (at[3] == '\0' || at[3] == ','))
            return true;
    return false;
}

int wf_cgroup_cpus(const char *root) {
    char text[TEXT_BYTES];
    read_text(root, "proc/self/cgroup", text);
    int cpus = 0;
    char *rest = text;
    /* Each line is "id:controllers:group". Version 2 lists no controllers. */
    for (char *line = strsep(&rest, "\n"); line; line = strsep(&rest, "\n")) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line && *controllers == '\0')
            cpus = tighter(cpus, quota_of_group(root, "", line));
        else if (line && lists_cpu(controllers))
            cpus = tighter(cpus, tighter(quota_of_group(root, controllers, line),
                                         quota_of_group(root, "cpu", line)));
    }
    return cpus;
}

int wf_usable_cpus(void) {
    cpu_set_t mask[WF_MOST_CPUS / CPU_SETSIZE]; /* Linux refuses one that is shorter than its own */
    const long allowed = sched_getaffinity(0, sizeof mask, mask) == 0
                             ? CPU_COUNT_S(sizeof mask, mask)
                             : sysconf(_SC_NPROCESSORS_ONLN);
    return tighter(allowed > 1 ? (int)allowed : 1, wf_cgroup_cpus(""));
}

void wf_list_allowed_cpus(int is_allowed[WF_MOST_CPUS]) {
    cpu_set_t mask[WF_MOST_CPUS / CPU_SETSIZE] = {0};
    (void)sched_getaffinity(0, sizeof mask, mask);
    for (int cpu = 0; cpu < WF_MOST_CPUS; cpu++)
        is_allowed[cpu] = CPU_ISSET_S(cpu, sizeof mask, mask) != 0;
}

int64_t wf_second_level_cache_bytes(void) {
    /* Older C libraries ask the processor on each call, which is slow in a virtual machine. */
#if defined(__GLIBC__) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 233
    const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    if (bytes > 0)
        return bytes;
#endif
    return 512 << 10;
}
