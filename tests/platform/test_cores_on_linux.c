#include <sched.h>

#include "platform/cores.h"
#include "support/fixtures.h"

static void put(const char *name, const char *text) {
    test_write_file(name, text, strlen(text));
}

static int quota(void) {
    return wf_cgroup_cpus(test_path(""));
}

TEST(an_affinity_of_one_cpu_gives_one) {
    cpu_set_t before, one;
    ck_assert_int_eq(sched_getaffinity(0, sizeof before, &before), 0);
    ck_assert_int_le(wf_usable_cpus(), CPU_COUNT(&before));
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);
    ck_assert_int_eq(wf_usable_cpus(), 1);
    ck_assert_int_eq(sched_setaffinity(0, sizeof before, &before), 0);
}

TEST(missing_or_garbled_files_mean_no_quota) {
    ck_assert_int_eq(quota(), 0);
    put("proc/self/cgroup", "nonsense\n:\n0::/\n");
    put("sys/fs/cgroup/cpu.max", "100000 0\n");
    ck_assert_int_eq(quota(), 0);
}

TEST(version_2_takes_the_tightest_ancestor) {
    put("proc/self/cgroup", "0::/pods/mine\n");
    put("sys/fs/cgroup/pods/mine/cpu.max", "max 100000\n");
    ck_assert_int_eq(quota(), 0);
    put("sys/fs/cgroup/pods/mine/cpu.max", "800000 100000\n");
    ck_assert_int_eq(quota(), 8);
    put("sys/fs/cgroup/pods/cpu.max", "350000 100000\n");
    ck_assert_int_eq(quota(), 3);
    put("sys/fs/cgroup/cpu.max", "20000 100000\n");
    ck_assert_int_eq(quota(), 1);
}

TEST(version_1_finds_a_containers_group_at_the_top) {
    put("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/\n");
    put("sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", "100000\n");
    put("sys/fs/cgroup/cpu/other/cpu.cfs_period_us", "100000\n");
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "50000\n");
    ck_assert_int_eq(quota(), 0);
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000\n");
    ck_assert_int_eq(quota(), 2);
}

TEST(the_allowed_cpus_are_those_of_the_affinity_mask) {
    cpu_set_t mask;
    int is_allowed[WF_MOST_CPUS];
    ck_assert_int_eq(sched_getaffinity(0, sizeof mask, &mask), 0);
    wf_list_allowed_cpus(is_allowed);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        ck_assert_int_eq(is_allowed[cpu], CPU_ISSET(cpu, &mask) != 0);
}
