/* What posix/modules.c asks of each system's dynamic loader. */
#ifndef WF_PLATFORM_POSIX_LOADER_H
#define WF_PLATFORM_POSIX_LOADER_H

#include "platform/files.h"

/* The path, with no links in it, of the shared library or of the program that has the static one.
 */
bool wf_find_own_image(char path[WF_PATH_BYTES]);

bool wf_program_is_fully_static(void);

/* As getenv(), but NULL in a program that has more rights than the user who started it. */
const char *wf_trusted_variable(const char *name);

#endif
