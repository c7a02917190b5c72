/* A fuzz target is a file fuzz_NAME.c that defines this function. libFuzzer calls it with inputs of
 * its own making, and replay.c with the files of corpus/NAME. */
#ifndef FUZZ_H
#define FUZZ_H

#include <stdio.h>
#include <stdlib.h>

#include <weft/weft.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* Ends the process, which is how a target reports a broken promise. */
#define REQUIRE(condition) require((condition), #condition, __FILE__, __LINE__)

static inline void require(bool holds, const char *condition, const char *file, int line) {
    if (holds)
        return;
    (void)fprintf(stderr, "%s:%d: %s is false; last error: %s\n", file, line, condition,
                  weft_last_error());
    abort();
}

/* The C library's, but it refuses any one block above 32 MiB. An input may validly ask for more,
 * and must then get an error. */
extern const weft_allocator bounded_allocator;

/* If it is set, a plan that is cut fails at the first stage that this finds too slow. */
struct wf_program;
extern bool (*admits_stage)(const struct wf_program *program);

#endif
