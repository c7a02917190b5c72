/* Memory, files, tensors and allocators that last until the test ends. */
#include "support/fixtures.h"

#include <dirent.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/random.h"
#include "base/tensor.h"
#include "platform/memory.h"
#include "support/sweep.h"

#ifdef _WIN32
#define TEMPORARY_FOLDER_VARIABLE "TEMP"
#else
#define TEMPORARY_FOLDER_VARIABLE "TMPDIR"
#endif

static struct kept {
    struct kept *older;
    void *memory;
} * newest;
static char folder[1024];

void *test_allocate(size_t count, size_t item_size) {
    struct kept *kept = malloc(sizeof *kept);
    void *memory = calloc(count ? count : 1, item_size);
    if (!kept || !memory)
        abort();
    *kept = (struct kept){newest, memory};
    newest = kept;
    return memory;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)walk;
    return kind == FTW_DP ? rmdir(path) : remove(path);
}

void test_clean_up(void) {
    while (newest) {
        struct kept *older = newest->older;
        free(newest->memory);
        free(newest);
        newest = older;
    }
    if (*folder)
        nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    *folder = '\0';
}

const char *test_path(const char *name) {
    if (!*folder) {
        const char *parent = getenv(TEMPORARY_FOLDER_VARIABLE);
        (void)snprintf(folder, sizeof folder, "%s/weft-test-XXXXXX", parent ? parent : "/tmp");
        ck_assert_msg(mkdtemp(folder) != NULL, "cannot make %s", folder);
    }
    const size_t size = strlen(folder) + strlen(name) + 2;
    char *path = test_allocate(size, 1);
    (void)snprintf(path, size, "%s%s%s", folder, *name ? "/" : "", name);
    return path;
}

const char *test_write_file(const char *name, const void *bytes, size_t size) {
    char *path = (char *)test_path(name);
    for (char *slash = strchr(path + strlen(folder), '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) != 0)
        ck_abort_msg("cannot write %s", path);
    return path;
}

char *test_read_file(const char *path, size_t *size) {
    struct stat status;
    FILE *file = fopen(path, "rb");
    if (!file || fstat(fileno(file), &status) != 0)
        ck_abort_msg("cannot open %s", path);
    const size_t length = (size_t)status.st_size;
    char *bytes = test_allocate(length + 1, 1);
    if (fread(bytes, 1, length, file) != length || fclose(file) != 0)
        ck_abort_msg("cannot read %s", path);
    if (size)
        *size = length;
    return bytes;
}

int test_file_count(void) {
    DIR *listing = opendir(test_path(""));
    if (!listing)
        ck_abort_msg("cannot list %s", folder);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(listing));)
        count += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
    closedir(listing);
    return count;
}

weft_tensor test_zeros(weft_dtype dtype, weft_shape shape) {
    const int64_t count = weft_shape_count(shape);
    if (count < 0 || !weft_dtype_size(dtype))
        ck_abort_msg("cannot make a %s tensor %s", weft_dtype_name(dtype), WF_SHAPE_TEXT(&shape));
    return weft_tensor_view(test_allocate((size_t)count, weft_dtype_size(dtype)), dtype, shape, 0);
}

weft_tensor test_random(weft_dtype dtype, weft_shape shape, double low, double high,
                        uint64_t seed) {
    const weft_tensor tensor = test_zeros(dtype, shape);
    for (int64_t i = 0, count = wf_count(&shape); i < count; i++) {
        const double number = low + (high - low) * wf_random_unit(seed, (uint64_t)i);
        wf_store_double(tensor.data, dtype, i, wf_is_float(dtype) ? number : floor(number));
    }
    return tensor;
}

weft_tensor test_tensor(weft_dtype dtype, weft_shape shape, const double *numbers, size_t count) {
    const weft_tensor tensor = test_zeros(dtype, shape);
    for (int64_t i = 0, total = wf_count(&shape); i < total; i++)
        wf_store_double(tensor.data, dtype, i, numbers[(size_t)i % count]);
    return tensor;
}

double test_at(weft_tensor tensor, int64_t index) {
    if (index < 0 || index >= wf_count(&tensor.shape))
        ck_abort_msg("%s has no element %" PRId64, WF_SHAPE_TEXT(&tensor.shape), index);
    return wf_load_double(tensor.data, tensor.dtype, index);
}

double test_tolerance(weft_dtype dtype) {
    static const double tolerances[WF_LAST_DTYPE + 1] = {
        [WEFT_F32] = 1e-5, [WEFT_F64] = 1e-11, [WEFT_F16] = 2e-3, [WEFT_BF16] = 1.6e-2};
    return tolerances[dtype];
}

static weft_tensor dense_copy(weft_tensor tensor) {
    const weft_tensor copy = test_zeros(tensor.dtype, tensor.shape);
    ASSERT_OK(weft_tensor_copy(copy, tensor));
    return copy;
}

static void assert_same_shape(const char *file, int line, const weft_shape *actual,
                              const weft_shape *expected) {
    ck_assert_msg(wf_shapes_equal(actual, expected), "%s:%d: the shape is %s, not %s", file, line,
                  WF_SHAPE_TEXT(actual), WF_SHAPE_TEXT(expected));
}

void test_assert_close(const char *file, int line, weft_tensor actual, weft_tensor expected,
                       double tolerance) {
    assert_same_shape(file, line, &actual.shape, &expected.shape);
    actual = dense_copy(actual);
    expected = dense_copy(expected);
    for (int64_t i = 0, count = wf_count(&actual.shape); i < count; i++) {
        const double got = test_at(actual, i), wanted = test_at(expected, i);
        const bool matches = isfinite(wanted)
                                 ? fabs(got - wanted) <= tolerance * fmax(1, fabs(wanted))
                                 : got == wanted || (isnan(got) && isnan(wanted));
        if (!matches)
            ck_abort_msg("%s:%d: element %" PRId64 " is %.12g, not %.12g within %g", file, line, i,
                         got, wanted, tolerance);
    }
}

void test_assert_same_bits(const char *file, int line, weft_tensor actual, weft_tensor expected) {
    assert_same_shape(file, line, &actual.shape, &expected.shape);
    ck_assert_msg(actual.dtype == expected.dtype, "%s:%d: the dtype is %s, not %s", file, line,
                  weft_dtype_name(actual.dtype), weft_dtype_name(expected.dtype));
    actual = dense_copy(actual);
    expected = dense_copy(expected);
    for (int64_t i = 0, count = wf_count(&actual.shape); i < count; i++)
        if (memcmp(wf_element(actual.data, actual.dtype, i),
                   wf_element(expected.data, actual.dtype, i), weft_dtype_size(actual.dtype)) != 0)
            ck_abort_msg("%s:%d: element %" PRId64 " is %.17g, not exactly %.17g", file, line, i,
                         test_at(actual, i), test_at(expected, i));
}

static void *counting_allocate(void *context, size_t bytes, size_t alignment) {
    test_allocator *counter = context;
    if (bytes > counter->largest)
        counter->largest = bytes;
    if (++counter->calls == counter->failing_call || test_point_fails(TEST_ALLOCATOR))
        return NULL;
    void *memory = wf_allocate_from_system(NULL, bytes, alignment);
    counter->live += memory != NULL;
    return memory;
}

static void counting_release(void *context, void *memory) {
    ((test_allocator *)context)->live--;
    wf_release_to_system(NULL, memory);
}

test_allocator *test_allocator_new(void) {
    test_allocator *counter = test_allocate(1, sizeof *counter);
    counter->allocator =
        (weft_allocator){sizeof(weft_allocator), counter, counting_allocate, counting_release};
    return counter;
}
