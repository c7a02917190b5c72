/* Runs a fuzz target on the files that are named, with no fuzzer. */
#include <sys/stat.h>

#include "fuzz.h"

static void replay(const char *path) {
    struct stat info;
    FILE *file = fopen(path, "rb");
    REQUIRE(file && fstat(fileno(file), &info) == 0);
    const size_t size = (size_t)info.st_size;
    uint8_t *bytes = malloc(size ? size : 1); /* no slack, so that a sanitizer sees an overrun */
    REQUIRE(bytes && fread(bytes, 1, size, file) == size && fclose(file) == 0);
    LLVMFuzzerTestOneInput(bytes, size);
    free(bytes);
}

int main(int count, char **paths) {
    REQUIRE(count > 1);
    for (int i = 1; i < count; i++) {
        (void)fprintf(stderr, "%s\n", paths[i]);
        replay(paths[i]);
    }
    return 0;
}
