/* Every writer, with each of its system calls failing in turn, or killing the process. */
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "faults/system_calls.h"
#include "support/sweep.h"

enum { CHECKPOINT, SAVED_GRAPH, TENSORS, NPY, CSV, SVG, WRITERS };
enum { USUAL, WITHOUT_UNNAMED_FILES, WITHOUT_LINKS, FILE_SYSTEMS };
enum { OLD, NEW, ELEMENTS = 3000 /* more than a sink's buffer holds */ };

/* What the writers write. It differs with the seed. */
typedef struct contents {
    weft_graph *graph;
    weft_value *weight, *output;
    weft_executor *executor;
    weft_tensor tensor;
    weft_metrics *metrics;
    const char *bytes; /* of an undisturbed file */
    size_t size;
} contents;

typedef struct rig {
    int writer;
    file_system system;
    const char *path;
    contents versions[2];
    int errors, leftovers;
} rig;

static weft_status write_with(int writer, const contents *c, const char *path) {
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = (weft_values){&c->output, 1};
    const weft_named_tensor tensors[] = {{"first", c->tensor}, {"second", c->tensor}};
    switch (writer) {
    case CHECKPOINT:
        return weft_save(c->executor, path, NULL);
    case SAVED_GRAPH:
        return weft_save_model(c->executor, &model, path, NULL);
    case TENSORS:
        return weft_write_tensors(path, tensors, 2, NULL);
    case NPY:
        return weft_write_npy(path, c->tensor);
    case CSV:
        return weft_metrics_write_csv(c->metrics, path);
    default:
        return weft_metrics_write_svg(c->metrics, path);
    }
}

static weft_status write_watched(const rig *r, const contents *c) {
    the_file_system = r->system;
    the_file_system.is_watched = true;
    const weft_status status = write_with(r->writer, c, r->path);
    the_file_system.is_watched = false;
    return status;
}

static contents new_contents(const rig *r, uint64_t seed) {
    contents c = {weft_graph_new(), .metrics = weft_metrics_new(NULL)};
    c.tensor = test_random(WEFT_F32, WEFT_SHAPE(ELEMENTS), -1, 1, seed);
    const weft_initializer copy = {WEFT_INIT_COPY, .tensor = &c.tensor};
    c.weight = weft_parameter(c.graph, "weight", WEFT_F32, c.tensor.shape, copy);
    c.output = weft_add(c.graph, c.weight,
                        weft_parameter(c.graph, "bias", WEFT_F32, c.tensor.shape, copy));
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    c.executor = weft_executor_new(c.graph, &options);
    for (int step = 0; step < 600; step++)
        ASSERT_OK(weft_metrics_add(c.metrics, "loss", step, test_at(c.tensor, step)));
    ASSERT_OK(write_watched(r, &c));
    c.bytes = test_read_file(r->path, &c.size);
    return c;
}

/* `index` counts the writers on each kind of file system. */
static rig *new_rig(int index) {
    rig *r = test_allocate(1, sizeof *r);
    *r = (rig){index % WRITERS,
               {.lacks_unnamed_files = index / WRITERS == WITHOUT_UNNAMED_FILES,
                .lacks_links = index / WRITERS == WITHOUT_LINKS},
               test_path("file")};
    r->versions[OLD] = new_contents(r, 1);
    r->versions[NEW] = new_contents(r, 2);
    return r;
}

static void free_rig(const rig *r) {
    for (const contents *c = r->versions; c < r->versions + 2; c++) {
        weft_metrics_free(c->metrics);
        weft_executor_free(c->executor);
        weft_graph_free(c->graph);
    }
}

static void assert_loads(const rig *r, const contents *expected) {
    weft_executor *executor = weft_executor_new(expected->graph, NULL);
    ASSERT_OK(weft_write_variable(executor, expected->weight,
                                  test_zeros(WEFT_F32, expected->tensor.shape)));
    ASSERT_OK(weft_load(executor, r->path, NULL));
    ASSERT_SAME_BITS(test_variable(executor, expected->weight), expected->tensor);
    weft_executor_free(executor);
}

/* OLD or NEW. Anything else fails the test. */
static int version_on_disk(const rig *r) {
    size_t size;
    const char *bytes = test_read_file(r->path, &size);
    for (int version = OLD; version <= NEW; version++) {
        const contents *c = &r->versions[version];
        if (size != c->size || memcmp(bytes, c->bytes, size) != 0)
            continue;
        if (r->writer == CHECKPOINT || r->writer == SAVED_GRAPH)
            assert_loads(r, c);
        return version;
    }
    ck_abort_msg("the file is damaged after: %s", the_file_system.log);
    return -1;
}

static int open_file_count(void) {
    int count = 0;
    for (int file = 0; file < 64; file++)
        count += fcntl(file, F_GETFD) >= 0;
    return count;
}

/* A save can do without its other calls, or has another way round them. */
static bool is_fatal(const file_system *system) {
    if (system->mishap == INTERRUPTED || system->mishap == SHORT_WRITE)
        return false;
    return strstr(system->log, "write! ") || strstr(system->log, "sync! ") ||
           strstr(system->log, "sync close! ") || strstr(system->log, "rename! ");
}

static weft_status save_over_the_old_file(const weft_allocator *allocator, void *argument) {
    (void)allocator;
    rig *r = argument;
    test_write_file("file", r->versions[OLD].bytes, r->versions[OLD].size);
    const int open_files = open_file_count();
    const weft_status status = write_watched(r, &r->versions[NEW]);
    if (status) {
        ASSERT_FAILS(status, WEFT_ERROR_IO,
                     r->system.mishap == STALLED ? "takes no more" : "No space left on device");
        ASSERT_MESSAGE(r->path);
        r->errors++;
    } else {
        ck_assert_msg(!is_fatal(&the_file_system), "a failure went unnoticed: %s",
                      the_file_system.log);
    }
    ck_assert_int_eq(version_on_disk(r), status ? OLD : NEW);
    ck_assert_int_eq(test_file_count(), 1);
    ck_assert_int_eq(open_file_count(), open_files);
    return WEFT_OK;
}

REPEATED_TEST(a_failed_call_leaves_the_old_file_and_nothing_else, WRITERS *FILE_SYSTEMS) {
    rig *r = new_rig(_i);
    for (r->system.mishap = DISK_FULL; r->system.mishap < KILLED; r->system.mishap++) {
        r->errors = 0;
        const long points = test_sweep(TEST_SYSTEM_CALL, save_over_the_old_file, r);
        ck_assert_int_ge(points, 2);
        if (r->system.mishap == INTERRUPTED || r->system.mishap == SHORT_WRITE)
            ck_assert_int_eq(r->errors, 0);
        else
            ck_assert_int_ge(r->errors, r->system.mishap == STALLED ? points : 8);
    }
    free_rig(r);
}

static int64_t kills;

static int64_t count_kills(void) {
    return kills;
}

static weft_status save_in_a_child(const weft_allocator *allocator, void *argument) {
    (void)allocator;
    rig *r = argument;
    test_watch_failures(count_kills);
    test_write_file("file", r->versions[OLD].bytes, r->versions[OLD].size);
    const int files = test_file_count();
    const pid_t child = fork();
    if (child == 0)
        _exit(write_watched(r, &r->versions[NEW]));
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    const bool was_killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    const int version = version_on_disk(r);
    ck_assert(was_killed || (status == 0 && version == NEW));
    kills += was_killed;
    r->leftovers += test_file_count() - files;

    const rig calm = {r->writer, {.mishap = NOTHING}, r->path};
    ASSERT_OK(write_watched(&calm, &r->versions[!version]));
    ck_assert_int_eq(version_on_disk(r), !version);
    return WEFT_OK;
}

static bool has_unnamed_files(void) {
    const int file = open(test_path(""), O_RDWR | O_TMPFILE, 0600);
    return file >= 0 && close(file) == 0 && access("/proc/self/fd", F_OK) == 0;
}

REPEATED_TEST(a_killed_save_leaves_the_old_file_or_the_new, WRITERS *FILE_SYSTEMS) {
    rig *r = new_rig(_i);
    r->system.mishap = KILLED;
    ck_assert_int_ge(test_sweep(TEST_SYSTEM_CALL, save_in_a_child, r), 12);
    if (_i / WRITERS == USUAL && has_unnamed_files())
        ck_assert_int_eq(r->leftovers, 3); /* at the three calls after "link", up to "rename" */
    free_rig(r);
}

REPEATED_TEST(the_file_is_synced_before_its_renaming_and_the_folder_after, WRITERS *FILE_SYSTEMS) {
    const rig *r = new_rig(_i);
    const char *ending = " sync close rename open_folder sync_folder close ";
    const char *log = the_file_system.log;
    ck_assert_str_eq(log + strlen(log) - strlen(ending), ending);
    free_rig(r);
}
