/* The input is a byte that chooses the load's options ('@' for the defaults), then a safetensors
 * file. If a zero byte ends a header that starts at once, its length is put in front for it, which
 * lets mutation change that length.
 *
 * If the first byte is 'a', an adapter_config.json and a zero byte come before the file, and the
 * two are loaded as LoRA adapters. */
#include "adapter_files.h"
#include "reader_checks.h"

static void read_tensor(const weft_tensor_file *file, const char *name, size_t file_size) {
    weft_tensor layout;
    if (weft_tensor_file_describe(file, name, &layout)) {
        REQUIRE(weft_last_status() == WEFT_ERROR_UNSUPPORTED);
        return;
    }
    REQUIRE(!layout.data && bytes_of(layout) < file_size);
    const weft_dtype other = (weft_dtype)(WEFT_F32 + file_size % WEFT_I8);
    weft_array *stored = weft_array_new(layout.dtype, layout.shape, NULL);
    weft_array *converted = weft_array_new(other, layout.shape, NULL);
    weft_array *expected = weft_array_new(other, layout.shape, NULL);
    REQUIRE(weft_tensor_file_read(file, name, weft_array_tensor(stored)) == WEFT_OK);
    require_usable(weft_array_tensor(stored));
    REQUIRE(weft_tensor_file_read(file, name, weft_array_tensor(converted)) == WEFT_OK);
    REQUIRE(weft_tensor_copy(weft_array_tensor(expected), weft_array_tensor(stored)) == WEFT_OK);
    REQUIRE(same_tensors(weft_array_tensor(converted), weft_array_tensor(expected)));
    weft_array_free(expected);
    weft_array_free(converted);
    weft_array_free(stored);
}

/* Small, so that its checkpoint is: a tied weight, a norm's statistics and an optimizer's state. */
typedef struct model {
    weft_graph *graph;
    weft_value *x, *loss, *update;
} model;

static model build_model(void) {
    weft_graph *g = weft_graph_new();
    model m = {g, weft_input(g, "x", WEFT_F32, WEFT_SHAPE(1, 2)), NULL, NULL};
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(2), weft_init_fill(1));
    weft_name(g, w, "tied");
    m.loss = weft_sum(g, weft_rms_norm(g, m.x, w, NULL, NULL), NULL);
    m.update = weft_adamw(g, m.loss, NULL);
    REQUIRE(weft_graph_status(g) == WEFT_OK);
    return m;
}

static weft_status run(const model *m, weft_plan *plan) {
    static const float x[] = {1, 2};
    return weft_feed(plan, m->x, WEFT_TENSOR(x, 1, 2)) ? weft_last_status() : weft_run(plan);
}

typedef struct snapshot {
    size_t size;
    char bytes[4096];
} snapshot;

static void take_snapshot(weft_executor *executor, snapshot *to) {
    weft_save_options options = WEFT_SAVE_DEFAULTS;
    options.statistics = 1;
    REQUIRE(weft_save_to_memory(executor, to->bytes, sizeof to->bytes, &to->size, &options) ==
            WEFT_OK);
}

/* An executor that has taken a step. Making one is slow, so it is kept until a load changes it. */
typedef struct trainee {
    weft_executor *executor;
    weft_plan *plan;
    snapshot state;
} trainee;

static void start_training(const model *m, trainee *t) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.allocator = &bounded_allocator;
    options.threads = 1;
    t->executor = weft_executor_new(m->graph, &options);
    t->plan = weft_compile(t->executor, WEFT_TRAIN, WEFT_VALUES(m->loss, m->update), NULL);
    REQUIRE(run(m, t->plan) == WEFT_OK);
    take_snapshot(t->executor, &t->state);
}

/* Whatever was loaded, a run works or says what it lacks. */
static void use_loaded(const model *m, const trainee *t) {
    weft_plan *cached = weft_compile(t->executor, WEFT_INFER_CACHED, WEFT_VALUES(m->loss), NULL);
    REQUIRE(cached != NULL);
    REQUIRE(run(m, cached) == WEFT_OK || weft_last_status() == WEFT_ERROR_STATE ||
            weft_last_status() == WEFT_ERROR_SHAPE);
    REQUIRE(run(m, t->plan) == WEFT_OK || weft_last_status() == WEFT_ERROR_STATE);
    size_t size;
    REQUIRE(weft_save_to_memory(t->executor, NULL, 0, &size, NULL) == WEFT_OK);
}

static void load(const uint8_t *bytes, size_t size, uint8_t choice) {
    static model m;
    static trainee t;
    if (!m.graph)
        m = build_model();
    if (!t.executor)
        start_training(&m, &t);
    weft_load_options options = WEFT_LOAD_DEFAULTS;
    options.state = (weft_load_state)((choice & 3) % 3);
    options.allow_missing = choice >> 2 & 1;
    options.refuse_extra = choice >> 3 & 1;
    options.prefix = choice >> 4 & 1 ? "p." : NULL;
    forget_last_error();
    if (weft_load_from_memory(t.executor, bytes, size, &options) == WEFT_OK) {
        use_loaded(&m, &t);
        weft_executor_free(t.executor);
        t.executor = NULL;
        return;
    }
    require_refusal();
    snapshot after;
    take_snapshot(t.executor, &after);
    REQUIRE(after.size == t.state.size && memcmp(after.bytes, t.state.bytes, after.size) == 0);
}

static void try_file(const uint8_t *bytes, size_t size, uint8_t choice) {
    const weft_tensor_file_options options = {sizeof options, &bounded_allocator};
    forget_last_error();
    weft_tensor_file *file = weft_tensor_file_open_from_memory(bytes, size, &options);
    if (!file) {
        require_refusal();
        return;
    }
    for (size_t i = 0; weft_tensor_file_name(file, i); i++)
        read_tensor(file, weft_tensor_file_name(file, i), size);
    weft_tensor_file_free(file);
    load(bytes, size, choice);
}

/* Gives the file, with its header's length in front if that was left out. The caller frees it. */
static uint8_t *complete_file(const uint8_t *bytes, size_t size, size_t *file_size) {
    const uint8_t *zero = size && *bytes == '{' ? memchr(bytes, 0, size) : NULL;
    const uint64_t length = zero ? (uint64_t)(zero - bytes) : 0;
    *file_size = zero ? sizeof length + size - 1 : size;
    uint8_t *file = malloc(*file_size ? *file_size : 1);
    REQUIRE(file != NULL);
    if (!zero)
        return memcpy(file, bytes, size);
    memcpy(file, &length, sizeof length);
    memcpy(file + sizeof length, bytes, length);
    memcpy(file + sizeof length + length, zero + 1, size - 1 - length);
    return file;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (size < 2)
        return 0;
    const uint8_t *config_end = bytes[0] == 'a' ? memchr(bytes, 0, size) : NULL;
    const uint8_t *start = (config_end ? config_end : bytes) + 1;
    size_t file_size;
    uint8_t *file = complete_file(start, size - (size_t)(start - bytes), &file_size);
    if (config_end)
        try_adapters((const char *)bytes + 1, file, file_size);
    else
        try_file(file, file_size, bytes[0]);
    free(file);
    return 0;
}
