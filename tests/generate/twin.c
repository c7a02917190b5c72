#include "generate/twin.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>

#include "exec/plan.h"

void run_in_folder(const char *format, ...) {
    char command[1024], line[2048];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    (void)snprintf(line, sizeof line, "cd '%s' && (%s) >log 2>&1", test_path(""), command);
    const int status = system(line); // NOLINT(cert-env33-c): the tests' own commands
    ck_assert_msg(status == 0, "%s: %.1500s", command, test_read_file(test_path("log"), NULL));
}

const char *strict_compiler(void) {
    const char *chosen = getenv("WEFT_TEST_CC");
    return chosen ? chosen : C_COMPILER " -std=c99 -pedantic -Wall -Wextra -Werror";
}

static size_t count_ports(const weft_plan *plan) {
    size_t count = 0;
    for (size_t i = 0; i < plan->port_count; i++)
        count += plan->ports[i].is_input;
    for (size_t i = 0; i < plan->outputs.count; i++)
        count += !plan->outputs.items[i]->is_update;
    return count;
}

/* Gives every function the same signature. */
static void write_glue(weft_plan *const *plans) {
    FILE *file = fopen(test_path("glue.c"), "w");
    ck_assert_ptr_nonnull(file);
    (void)fputs("#include \"net.c\"\nint call(net *model, int function, void **a) {\n", file);
    for (int i = 0; plans[i]; i++) {
        (void)fprintf(file, "    if (function == %d)\n        return net_f%d(model", i, i);
        for (size_t k = 0; k < count_ports(plans[i]); k++)
            (void)fprintf(file, ", a[%zu]", k);
        (void)fputs(");\n", file);
    }
    (void)fputs("    return a ? -2 : -3;\n}\n", file);
    ck_assert_int_eq(fclose(file), 0);
}

twin twin_of(weft_plan *const *plans) {
    static const char *const names[MOST_PLANS] = {"f0", "f1", "f2"};
    twin t = {0};
    weft_code_function functions[MOST_PLANS];
    size_t count = 0;
    for (; plans[count]; count++) {
        functions[count] = (weft_code_function)WEFT_CODE_FUNCTION_DEFAULTS;
        functions[count].plan = t.plans[count] = plans[count];
        functions[count].name = names[count];
    }
    ASSERT_BUILT(t.code = weft_generate("net", functions, count));
    ASSERT_OK(weft_save_code(t.code, test_path("")));
    write_glue(plans);
    run_in_folder("%s -shared -fPIC glue.c -o net.so -lm", strict_compiler());
    t.library = dlopen(test_path("net.so"), RTLD_NOW);
    ck_assert_msg(t.library != NULL, "%s", dlerror());
    t.model = test_allocate(t.code->ram_bytes, 1);
    memset(t.model, 0xff, t.code->ram_bytes);
    ((void (*)(void *))twin_symbol(&t, "net_init"))(t.model);
    return t;
}

void twin_free(const twin *t) {
    dlclose(t->library);
    weft_code_free(t->code);
}

void *twin_symbol(const twin *t, const char *name) {
    void *symbol = dlsym(t->library, name);
    ck_assert_msg(symbol != NULL, "there is no %s", name);
    return symbol;
}

int twin_call(const twin *t, int function, const test_feed *feeds, const weft_tensor *outputs) {
    void *arguments[MOST_ARGUMENTS] = {0};
    size_t count = 0;
    for (; feeds && feeds[count].input; count++)
        arguments[count] = feeds[count].tensor.data;
    const weft_values values = t->plans[function]->outputs;
    for (size_t i = 0; outputs && i < values.count; i++)
        if (!values.items[i]->is_update)
            arguments[count++] = outputs[i].data;
    return ((int (*)(void *, int, void **))twin_symbol(t, "call"))(t->model, function, arguments);
}

void twin_follows(const twin *t, int function, const test_feed *feeds, double tolerance) {
    weft_plan *plan = t->plans[function];
    ASSERT_OK(test_run(plan, feeds));
    const weft_tensor *expected = test_fetch_all(plan, plan->outputs);
    weft_tensor *actual = test_allocate(plan->outputs.count, sizeof *actual);
    for (size_t i = 0; i < plan->outputs.count; i++)
        if (!plan->outputs.items[i]->is_update)
            actual[i] = test_zeros(expected[i].dtype, expected[i].shape);
    ck_assert_int_eq(twin_call(t, function, feeds, actual), 0);
    for (size_t i = 0; i < plan->outputs.count; i++)
        if (!plan->outputs.items[i]->is_update)
            ASSERT_CLOSE(actual[i], expected[i], tolerance);
}

typedef struct file_image {
    char *bytes;
    size_t size, capacity;
} file_image;

static void put(void *context, const void *bytes, size_t count) {
    file_image *image = context;
    if (image->size + count <= image->capacity)
        memcpy(image->bytes + image->size, bytes, count);
    image->size += count;
}

void *twin_checkpoint(const twin *t, size_t *size) {
    void (*save)(const void *, void (*)(void *, const void *, size_t), void *) = (void (*)(
        const void *, void (*)(void *, const void *, size_t), void *))twin_symbol(t, "net_save");
    file_image image = {0};
    save(t->model, put, &image);
    image = (file_image){test_allocate(image.size, 1), 0, image.size};
    save(t->model, put, &image);
    *size = image.size;
    return image.bytes;
}

void twin_has_the_variables(const twin *t, double tolerance) {
    weft_executor *own = t->plans[0]->executor, *loaded = weft_executor_new(own->graph, NULL);
    weft_load_options options = WEFT_LOAD_DEFAULTS;
    options.state = WEFT_LOAD_TRAINING_STATE;
    options.allow_missing = options.refuse_extra = 1;
    size_t size = 0;
    const void *bytes = twin_checkpoint(t, &size);
    ASSERT_OK(weft_load_from_memory(loaded, bytes, size, &options));
    const weft_values variables = weft_graph_variables(own->graph);
    for (size_t i = 0; i < variables.count; i++)
        ASSERT_CLOSE(test_variable(loaded, variables.items[i]),
                     test_variable(own, variables.items[i]), tolerance);
    weft_executor_free(loaded);
}
