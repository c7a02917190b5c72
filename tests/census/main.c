/* Prints the census of one workload, or holds several to the limits in a file. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "census/census.h"
#include "common/flags.h"

static bool is_within(const char *what, int64_t count, int64_t limit) {
    if (count > limit)
        printf("    FAILED: %" PRId64 " %s, but the limit is %" PRId64 "\n", count, what, limit);
    return count <= limit;
}

/* limits.txt describes the columns. */
static bool check_line(const char *line) {
    char name[64], paths[64], numbers[4][24];
    if (sscanf(line, "%63s %63s %23s %23s %23s %23s", name, paths, numbers[0], numbers[1],
               numbers[2], numbers[3]) != 6) {
        printf("FAILED: this line does not have six columns: %s", line);
        return false;
    }
    setenv("WEFT_CUDA_UNPROVEN", strcmp(paths, "-") == 0 ? "" : paths, 1);
    const census_request request = {name, .is_dry = strcmp(numbers[3], "-") == 0};
    census c;
    if (!take_census(&request, &c))
        return false;
    printf("%-36s %-10s %8" PRId64 " %6" PRId64 " %5" PRId64 " %10" PRId64 "\n", name, paths,
           c.total.launches, c.total.copies, c.total.host_waits, c.total.moved_bytes);
    bool holds = is_within("launches", c.total.launches, strtoll(numbers[0], NULL, 10));
    holds &= is_within("copies", c.total.copies, strtoll(numbers[1], NULL, 10));
    holds &= is_within("host waits", c.total.host_waits, strtoll(numbers[2], NULL, 10));
    if (!request.is_dry)
        holds &= is_within("bytes moved", c.total.moved_bytes, strtoll(numbers[3], NULL, 10));
    if (strcmp(paths, "all") == 0)
        holds &= is_within("kernel calls", c.kernel_calls, c.cpu_kernel_calls);
    return holds;
}

static bool check_file(const char *path) {
    FILE *file = fopen(path, "r");
    if (!file) {
        perror(path);
        return false;
    }
    int checked = 0, failed = 0;
    for (char line[256]; fgets(line, sizeof line, file);) {
        if (line[0] == '#' || line[0] == '\n')
            continue;
        checked++;
        failed += !check_line(line);
    }
    (void)fclose(file);
    printf("%d of %d are within their limits\n", checked - failed, checked);
    return checked > 0 && failed == 0;
}

int main(int argc, char **argv) {
    enum { AN_A100S = 108 };
    const bool is_named = argc > 1 && argv[1][0] != '-';
    census_request request = {is_named ? argv[1] : "", .prints = true};
    int64_t multiprocessors = AN_A100S;
    const char *limits = NULL;
    bool checks_norms = false;
    if (is_named)
        argv[1] = argv[0];
    parse_flags(
        argc - is_named, argv + is_named,
        "Counts what one step does on the CUDA simulator. The first argument is a\n"
        "training, norm, recurrent or streaming workload of weft-bench.",
        (flag[]){{"dry", "run no kernel, and count no bytes", .present = &request.is_dry},
                 {"precision", "tf32, or mixed: bf16 or f16", .text = &request.precision},
                 {"multiprocessors", "of the simulated GPU", .count = &multiprocessors},
                 {"check", "a file of workloads and their limits", .text = &limits},
                 {"norms", "hold each norm to the bytes it needs", .present = &checks_norms},
                 {0}});
    setenv("WEFT_CUDA_MODULE", MODULE_PATH, 0);
    wf_sim_set_multiprocessors((int)multiprocessors);
    if (checks_norms)
        return !check_norms();
    census result;
    return !(limits ? check_file(limits) : take_census(&request, &result));
}
