/* For readers that take a folder of two files, and cannot read from memory. */
#ifndef FUZZ_FOLDER_H
#define FUZZ_FOLDER_H

#include <string.h>
#include <unistd.h>

#include "fuzz.h"

typedef struct file_contents {
    const char *name;
    const void *bytes;
    size_t size;
} file_contents;

typedef struct folder {
    char path[1000], files[2][1100];
} folder;

static inline void make_folder(folder *f, const file_contents contents[2]) {
    const char *parent = getenv("TMPDIR");
    char path[sizeof f->path];
    (void)snprintf(path, sizeof path, "%s/weft-fuzz-XXXXXX", parent ? parent : "/tmp");
    REQUIRE(mkdtemp(path) != NULL);
    memcpy(f->path, path, sizeof path);
    for (int i = 0; i < 2; i++) {
        (void)snprintf(f->files[i], sizeof f->files[i], "%s/%s", path, contents[i].name);
        FILE *file = fopen(f->files[i], "wb");
        REQUIRE(file && fwrite(contents[i].bytes, 1, contents[i].size, file) == contents[i].size &&
                fclose(file) == 0);
    }
}

static inline void remove_folder(const folder *f) {
    REQUIRE(unlink(f->files[0]) == 0 && unlink(f->files[1]) == 0 && rmdir(f->path) == 0);
}

#endif
