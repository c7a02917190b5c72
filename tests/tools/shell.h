/* Running the `weft` command in the test's folder. A line has its arguments, between spaces. */
#ifndef TESTS_TOOLS_SHELL_H
#define TESTS_TOOLS_SHELL_H

#include <sys/types.h>

typedef struct outcome {
    int code;
    const char *out, *err;
} outcome;

/* Its standard output and error go to the files "stdout" and "stderr". */
pid_t start_weft(const char *line);
outcome wait_for_weft(pid_t child);
outcome weft(const char *line);

/* Returns the standard output. */
const char *succeed(const char *line);

#define ASSERT_HAS(text, part) ck_assert_msg(strstr(text, part), "\"%s\" lacks \"%s\"", text, part)

#endif
