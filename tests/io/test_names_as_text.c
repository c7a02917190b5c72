/* Names that mean something in DOT, JSON, CSV or XML are still only names there. */
#include <jansson.h>
#include <stdio.h>

#include "support/fixtures.h"

/* A name, and how each format spells it. Metrics refuse those with no CSV. */
static const struct {
    const char *name, *dot, *csv, *svg;
} names[] = {
    {"a\"];b", "a\\\"];b", "a\"\"];b", "a\"];b"},
    {"\\N\\", "\\\\N\\\\", "\\N\\", "\\N\\"},
    {"a\nb\r\t\1", "a\\\\x0ab\\\\x0d\\\\x09\\\\x01", NULL, NULL},
    {"<&amp;>]]>'", "<&amp;amp;>]]>'", "<&amp;>]]>'", "&#60;&#38;amp;&#62;]]&#62;'"},
    {"=1,2", "=1,2", "'=1,2", "=1,2"},
    {"+a", "+a", "'+a", "+a"},
    {" -a", " -a", "' -a", " -a"},
    {"@%s%n", "@%s%n", "'@%s%n", "@%s%n"},
    {"é猫🐈", "é猫🐈", "é猫🐈", "é猫🐈"},
    {"\xef\xbf\xbe\xef\xbf\xbf", "\xef\xbf\xbd\xef\xbf\xbd", "\xef\xbf\xbe\xef\xbf\xbf",
     "\xef\xbf\xbd\xef\xbf\xbd"}, /* U+FFFE and U+FFFF, which XML forbids */
};
enum { NAME_COUNT = sizeof names / sizeof *names };

static void assert_between(const char *text, const char *before, const char *part,
                           const char *after) {
    char whole[128];
    (void)snprintf(whole, sizeof whole, "%s%s%s", before, part, after);
    ck_assert_msg(strstr(text, whole), "%s lacks %s", text, whole);
}

static weft_value *named_parameter(weft_graph *g, const char *name) {
    return weft_parameter(g, name, WEFT_F32, WEFT_SHAPE(2), weft_init_fill(3));
}

REPEATED_TEST(in_dot, NAME_COUNT) {
    weft_graph *g = weft_graph_new();
    named_parameter(g, names[_i].name);
    char text[512];
    ck_assert_int_gt(weft_graph_to_dot(g, text, sizeof text), 0);
    assert_between(text, "label=\"", names[_i].dot, "\\nvariable");
    weft_graph_free(g);
}

TEST(the_longest_name_is_broken_up_for_graphviz) {
    weft_graph *g = weft_graph_new();
    named_parameter(g, memset(test_allocate(4097, 1), '&', 4096));
    char *text = test_allocate(30000, 1);
    ck_assert_int_gt(weft_graph_to_dot(g, text, 30000), 20480);
    for (; *text; text += strcspn(text, "\n") + 1)
        ck_assert_uint_lt(strcspn(text, "\n"), 16384);
    weft_graph_free(g);
}

REPEATED_TEST(in_a_saved_graph_and_its_tensors, NAME_COUNT) {
    const char *name = names[_i].name;
    weft_graph *g = weft_graph_new(), *loaded = weft_graph_new();
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(named_parameter(g, name));
    weft_executor *executor = test_executor(g, NULL);
    weft_save_options options = WEFT_SAVE_DEFAULTS;
    options.metadata = &(weft_metadata){name, name};
    options.metadata_count = 1;
    ASSERT_OK(weft_save_model(executor, &model, test_path("model"), &options));

    weft_tensor_file *file = weft_tensor_file_open(test_path("model"), NULL);
    ASSERT_BUILT(file);
    ck_assert_str_eq(weft_tensor_file_name(file, 0), name);
    ck_assert_str_eq(weft_tensor_file_metadata(file, name), name);
    const weft_model *read = weft_load_model(loaded, NULL, test_path("model"), NULL);
    ASSERT_BUILT(read);
    ck_assert_str_eq(read->output_names[0], name);
    weft_tensor_file_free(file);
    weft_executor_free(executor);
    weft_graph_free(loaded);
    weft_graph_free(g);
}

REPEATED_TEST(in_a_trace, NAME_COUNT) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2));
    weft_value *y = weft_name(g, weft_exp(g, x), names[_i].name);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.profile = 1;
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), &options);
    ASSERT_OK(test_run(plan, FEEDS({x, test_zeros(WEFT_F32, WEFT_SHAPE(2))})));
    char text[1024];
    ck_assert_int_gt(weft_profile_trace(plan, text, sizeof text), 0);
    json_t *trace = json_loads(text, 0, NULL);
    const json_t *event = json_array_get(json_object_get(trace, "traceEvents"), 0);
    ck_assert_pstr_eq(json_string_value(json_object_get(json_object_get(event, "args"), "node")),
                      names[_i].name);
    json_decref(trace);
    weft_executor_free(executor);
    weft_graph_free(g);
}

REPEATED_TEST(in_csv_and_svg, NAME_COUNT) {
    weft_metrics *metrics = weft_metrics_new(NULL);
    if (names[_i].csv) {
        ASSERT_OK(weft_metrics_add(metrics, names[_i].name, 1, -NAN));
        ASSERT_OK(weft_metrics_write_csv(metrics, test_path("csv")));
        ASSERT_OK(weft_metrics_write_svg(metrics, test_path("svg")));
        assert_between(test_read_file(test_path("csv"), NULL), "step,\"", names[_i].csv,
                       "\"\n1,nan\n");
        assert_between(test_read_file(test_path("svg"), NULL), "'>", names[_i].svg, "</tspan>");
    } else {
        ASSERT_FAILS(weft_metrics_add(metrics, names[_i].name, 1, 0), WEFT_ERROR_ARGUMENT,
                     "control character");
    }
    weft_metrics_free(metrics);
}
