#include "tools/shell.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/fixtures.h"

pid_t start_weft(const char *line) {
    char words[512], *arguments[32] = {COMMAND_PATH}, *rest;
    (void)snprintf(words, sizeof words, "%s", line);
    for (int i = 1; (arguments[i] = strtok_r(i == 1 ? words : NULL, " ", &rest)); i++)
        ck_assert_int_lt(i, 31);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, test_path(""));
    posix_spawn_file_actions_addopen(&actions, 1, "stdout", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawn_file_actions_addopen(&actions, 2, "stderr", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    pid_t child;
    ck_assert_int_eq(posix_spawn(&child, arguments[0], &actions, NULL, arguments, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    return child;
}

outcome wait_for_weft(pid_t child) {
    int status;
    ck_assert(waitpid(child, &status, 0) == child && WIFEXITED(status));
    return (outcome){WEXITSTATUS(status), test_read_file(test_path("stdout"), NULL),
                     test_read_file(test_path("stderr"), NULL)};
}

outcome weft(const char *line) {
    return wait_for_weft(start_weft(line));
}

const char *succeed(const char *line) {
    const outcome result = weft(line);
    ck_assert_msg(result.code == 0, "weft %s: %s", line, result.err);
    return result.out;
}
