/* Readers and writers under a host program's locale. */
#include <ctype.h>
#include <jansson.h>
#include <locale.h>
#include <stdio.h>

#include "support/fixtures.h"

#if defined(__GLIBC__) /* The test compiles locales with localedef, so none need be installed. */
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

static const struct {
    const char *symbol, *text;
} marks[] = {{"<U002C>", ","}, {"<U066B>", "\xd9\xab"} /* Pashto's, of two bytes */};

static const char *write_charmap(void) {
    static const char text[] =
        "<code_set_name> UTF-8\n<escape_char> /\n<mb_cur_min> 1\n"
        "<mb_cur_max> 6\nCHARMAP\n<U0000>..<U007F> /x00\n"
        "<U0130> /xc4/xb0\n<U0131> /xc4/xb1\n<U066B> /xd9/xab\nEND CHARMAP\n";
    return test_write_file("charmap", text, strlen(text));
}

/* Digits in groups of three, and Turkish case: i and I are different letters. */
static const char *write_definition(const char *mark) {
    char text[512];
    (void)snprintf(text, sizeof text,
                   "LC_CTYPE\nupper <U0130>\nlower <U0131>\n"
                   "toupper (<U0069>,<U0130>);(<U0131>,<U0049>)\n"
                   "tolower (<U0049>,<U0131>);(<U0130>,<U0069>)\nEND LC_CTYPE\n"
                   "LC_NUMERIC\ndecimal_point \"%s\"\nthousands_sep \"<U002E>\"\ngrouping 3\n"
                   "END LC_NUMERIC\n",
                   mark);
    return test_write_file("definition", text, strlen(text));
}

static void enter_locale(int mark) {
    const char *arguments[] = {"localedef",      "-c", "-f",
                               write_charmap(),  "-i", write_definition(marks[mark].symbol),
                               test_path("odd"), NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 2, test_path("warnings"), O_WRONLY | O_CREAT, 0600);
    pid_t child;
    ck_assert_msg(!posix_spawnp(&child, "localedef", &actions, NULL, (char **)arguments, environ),
                  "this test needs glibc's localedef");
    posix_spawn_file_actions_destroy(&actions);
    ck_assert_int_eq(waitpid(child, NULL, 0), child); /* it warns of the missing categories */
    ck_assert_int_eq(setenv("LOCPATH", test_path(""), 1), 0);
    ck_assert_msg(setlocale(LC_NUMERIC, "odd") && setlocale(LC_CTYPE, "odd"), "localedef: %s",
                  test_read_file(test_path("warnings"), NULL));
    ck_assert_int_eq(unsetenv("LOCPATH"), 0);
    ck_assert_str_eq(localeconv()->decimal_point, marks[mark].text);
    ck_assert_int_ne(tolower('I'), 'i');
}

#elif defined(_WIN32)

static const struct {
    const char *locale, *text;
} marks[] = {{"Turkish_Turkey.1254", ","}, {"German_Germany.1252", ","}};

static void enter_locale(int mark) {
    ck_assert_ptr_nonnull(setlocale(LC_ALL, marks[mark].locale));
    ck_assert_str_eq(localeconv()->decimal_point, marks[mark].text);
}

#else

static const struct { const char *text; } marks[2] = {{"."}, {"."}};

/* In musl every locale has a decimal point, so the tests run in the one that it can offer. */
static void enter_locale(int mark) {
    if (mark == 0)
        test_leave_out("reading and writing under a decimal comma", "musl has no such locale");
    ck_assert_ptr_nonnull(setlocale(LC_ALL, "C.UTF-8"));
}

#endif

/* The library must have left the locale as it was. */
static void leave_locale(int mark) {
    ck_assert_str_eq(localeconv()->decimal_point, marks[mark].text);
    ck_assert_ptr_nonnull(setlocale(LC_ALL, "C"));
}

/* Its attributes, constants and initialisers have fractions, and a dimension has four digits. */
static weft_value *build(weft_graph *g) {
    weft_value *x = weft_input(g, "Input", WEFT_F32, WEFT_SHAPE(1, 1200));
    weft_value *h = weft_nn_layer_norm(g, "norm", weft_nn_linear(g, "fc", x, 3, NULL), NULL);
    return weft_name(g, weft_mul_scalar(g, h, 1234.5), "y");
}

static weft_plan *run(const weft_graph *g, weft_executor *executor) {
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.profile = 1;
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(weft_find(g, "y")), &options);
    const weft_tensor x = test_random(WEFT_F32, WEFT_SHAPE(1, 1200), -1, 1, 0);
    ASSERT_OK(test_run(plan, FEEDS({weft_find(g, "Input"), x})));
    return plan;
}

static const char *const files[] = {"model", "checkpoint", "dot", "npy", "csv", "svg"};

static void write_files(void) {
    weft_graph *g = weft_graph_new();
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(build(g));
    weft_executor *executor = test_executor(g, NULL);
    ASSERT_OK(weft_save_model(executor, &model, test_path("model"), NULL));
    ASSERT_OK(weft_save(executor, test_path("checkpoint"), NULL));
    char dot[4096];
    const int64_t length = weft_graph_to_dot(g, dot, sizeof dot);
    ck_assert(length > 0 && length < (int64_t)sizeof dot);
    test_write_file("dot", dot, (size_t)length);
    weft_executor_free(executor);
    weft_graph_free(g);

    ASSERT_OK(weft_write_npy(test_path("npy"), TENSOR_OF(WEFT_I32, WEFT_SHAPE(1200), 7)));
    weft_metrics *metrics = weft_metrics_new(NULL);
    ASSERT_OK(weft_metrics_add(metrics, "loss", 1000, 0.25));
    ASSERT_OK(weft_metrics_add(metrics, "loss", 2000, -1.5e-7));
    ASSERT_OK(weft_metrics_write_csv(metrics, test_path("csv")));
    ASSERT_OK(weft_metrics_write_svg(metrics, test_path("svg")));
    weft_metrics_free(metrics);
}

REPEATED_TEST(writers_give_the_same_bytes, 2) {
    const char *plain[sizeof files / sizeof *files];
    size_t sizes[sizeof files / sizeof *files], size;
    write_files();
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        plain[i] = test_read_file(test_path(files[i]), &sizes[i]);
    enter_locale(_i);
    write_files();
    leave_locale(_i);
    for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
        const char *bytes = test_read_file(test_path(files[i]), &size);
        ck_assert_msg(size == sizes[i] && memcmp(bytes, plain[i], size) == 0, "the %s differs",
                      files[i]);
    }
}

static weft_tensor load_and_run(void) {
    weft_graph *g = weft_graph_new();
    weft_executor *executor = test_executor(g, NULL);
    ASSERT_BUILT(weft_load_model(g, executor, test_path("model"), NULL));
    ASSERT_OK(weft_load(executor, test_path("checkpoint"), NULL));
    const weft_tensor y = test_fetch(run(g, executor), weft_find(g, "y"));
    weft_executor_free(executor);
    weft_graph_free(g);
    return y;
}

static void expect_table(weft_table *table, weft_tensor expected) {
    ASSERT_BUILT(table);
    ASSERT_CLOSE(weft_table_tensor(table), expected, 0);
    weft_table_free(table);
}

REPEATED_TEST(readers_give_the_same_numbers, 2) {
    static const char commas[] = "a;b;c\n0,25;NULL;I\n1E3;N/A;i\n";
    static const char tokenizer_json[] =
        "{\"pre_tokenizer\":{\"type\":\"ByteLevel\"},"
        "\"model\":{\"dropout\":0.0,\"vocab\":{\"I\":0,\"i\":1,\"Ii\":2},\"merges\":[\"I i\"]}}";
    write_files();
    const weft_tensor y = load_and_run();
    enter_locale(_i);
    ASSERT_SAME_BITS(load_and_run(), y);
    weft_array *array = weft_read_npy(test_path("npy"), NULL);
    ASSERT_SAME_BITS(weft_array_tensor(array), TENSOR_OF(WEFT_I32, WEFT_SHAPE(1200), 7));
    weft_array_free(array);
    expect_table(weft_read_csv(test_path("csv"), NULL),
                 TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 2), 1000, 0.25, 2000, -1.5e-7));
    weft_csv_options options = WEFT_CSV_DEFAULTS;
    options.allow_missing = 1;
    expect_table(weft_read_csv_from_memory(commas, strlen(commas), &options),
                 TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 3), 0.25, NAN, 0, 1000, NAN, 1));
    weft_tokenizer *tokenizer =
        weft_tokenizer_open_from_memory(tokenizer_json, strlen(tokenizer_json), NULL);
    int64_t tokens[2];
    ck_assert_int_eq(weft_tokenize(tokenizer, "iIi", 3, tokens, 2), 2);
    ck_assert(tokens[0] == 1 && tokens[1] == 2);
    weft_tokenizer_free(tokenizer);
    leave_locale(_i);
}

REPEATED_TEST(a_trace_is_still_json, 2) {
    weft_graph *g = weft_graph_new();
    build(g);
    weft_executor *executor = test_executor(g, NULL);
    char text[4096];
    enter_locale(_i);
    ck_assert_int_gt(weft_profile_trace(run(g, executor), text, sizeof text), 0);
    leave_locale(_i);
    json_t *trace = json_loads(text, 0, NULL);
    const json_t *event = json_array_get(json_object_get(trace, "traceEvents"), 0);
    ck_assert_msg(json_is_real(json_object_get(event, "dur")), "%s", text);
    json_decref(trace);
    weft_executor_free(executor);
    weft_graph_free(g);
}
