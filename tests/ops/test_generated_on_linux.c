/* Each row of the op table as generated C: its values and gradients in each of its types. The code
 * is compiled into a module, which the test loads.
 *
 * WEFT_TEST_CC replaces the compiler and its options. WEFT_TEST_EDGES adds second derivatives and
 * the sweeps over the edges. */
#include <dlfcn.h>
#include <stdio.h>

#include <weft/generate.h>

#include "base/address_range.h"
#include "exec/program.h"
#include "support/op_trial.h"

/* ---- Generating, compiling and calling ---- */

/* Runs a model, and then reads its variables, even after a failure. The arguments are the inputs,
 * the outputs and the variables. */
typedef int entry_point(void *model, void *const *arguments);

typedef struct module {
    entry_point *call;
    void (*start)(void *model);
    weft_tensor model; /* its bytes */
    bool continues;    /* from the last call, and does not start again */
    weft_values inputs;
    int slots[OP_SLOTS]; /* of the outputs, and then of the variables */
    size_t output_count, variable_count;
    weft_shape shapes[OP_SLOTS]; /* by slot */
} module;

static bool is_variable_slot(int slot) {
    return slot >= OP_VARIABLES && slot < OP_GRADIENTS;
}

/* The first slot of the same kind that has this slot's value. */
static int first_slot_of(weft_value *const *values, int slot) {
    int first = 0;
    while (values[first] != values[slot] || is_variable_slot(first) != is_variable_slot(slot))
        first++;
    return first;
}

/* Lists the distinct outputs or variables, and appends their slots. */
static weft_values list_results(weft_value *const *values, bool variables, int *slots) {
    weft_value **list = test_allocate(OP_SLOTS, sizeof(weft_value *));
    size_t count = 0;
    for (int slot = 0; slot < OP_SLOTS; slot++) {
        if (values[slot] && !values[slot]->is_update && is_variable_slot(slot) == variables &&
            first_slot_of(values, slot) == slot) {
            slots[count] = slot;
            list[count++] = values[slot];
        }
    }
    return (weft_values){list, count};
}

static weft_values list_inputs(const weft_plan *plan) {
    weft_value **list = test_allocate(plan->port_count, sizeof(weft_value *));
    size_t count = 0;
    for (size_t i = 0; i < plan->port_count; i++)
        if (plan->ports[i].is_input)
            list[count++] = (weft_value *)plan->ports[i].value;
    return (weft_values){list, count};
}

static void print_call(FILE *file, const char *function, size_t first, size_t count) {
    (void)fprintf(file, "row_%s(model", function);
    for (size_t i = first; i < first + count; i++)
        (void)fprintf(file, ", arguments[%zu]", i);
    (void)fprintf(file, ");\n");
}

static void write_source(const module *m, const weft_code *code) {
    const size_t of_run = m->inputs.count + m->output_count;
    test_write_file("row.h", code->header, strlen(code->header));
    FILE *file = fopen(test_path("row.c"), "w");
    ck_assert_ptr_nonnull(file);
    (void)fprintf(file, "%s\nint call(void *model, void *const *arguments) {\n", code->source);
    (void)fprintf(file, "(void)arguments;\nconst int status = ");
    print_call(file, "run", 0, of_run);
    if (m->variable_count)
        print_call(file, "read", of_run, m->variable_count);
    (void)fprintf(file, "return status;\n}\nconst size_t model_bytes = sizeof(row);\n");
    ck_assert_int_eq(fclose(file), 0);
}

/* Memory of its own, so that a sanitizer sees its ends. Floats start as NaN. */
static weft_tensor spoilt(weft_dtype dtype, weft_shape shape) {
    const weft_tensor tensor = test_zeros(dtype, shape);
    memset(tensor.data, 0xff, (size_t)wf_tensor_bytes(&tensor));
    return tensor;
}

/* Each module has a name of its own, because the loader would take it for one that is still open.
 */
static void compile_and_load(module *m) {
    static int modules;
    const char *compiler = getenv("WEFT_TEST_CC") ? getenv("WEFT_TEST_CC") : "tcc -Wall -Werror";
    char name[32], command[4096];
    (void)snprintf(name, sizeof name, "row_%d.so", modules++);
    (void)snprintf(command, sizeof command, "exec %s -fPIC -shared '%s' -o '%s'", compiler,
                   test_path("row.c"), test_path(name));
    // NOLINTNEXTLINE(cert-env33-c): the variable holds a command for the shell
    ck_assert_msg(system(command) == 0, "this failed: %s", command);
    void *handle = dlopen(test_path(name), RTLD_NOW);
    ck_assert_msg(handle, "%s", dlerror());
    *(void **)&m->call = dlsym(handle, "call");
    *(void **)&m->start = dlsym(handle, "row_init");
    m->model =
        spoilt(WEFT_U8, WEFT_SHAPE((int64_t) * (const size_t *)dlsym(handle, "model_bytes")));
}

static weft_shape bound_shape(weft_plan *plan, const weft_value *output) {
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_plan_report(plan, &report)); /* which compiles a program */
    return plan->current->results[wf_port_of(plan, output) - plan->ports]->tensor.shape;
}

static weft_status build_module(module *m, weft_plan *plan, weft_value *const *values) {
    weft_code_function functions[] = {WEFT_CODE_FUNCTION_DEFAULTS, WEFT_CODE_FUNCTION_DEFAULTS};
    functions[0].plan = plan;
    functions[0].name = "run";
    functions[0].inputs = m->inputs = list_inputs(plan);
    functions[0].outputs = list_results(values, false, m->slots);
    m->output_count = functions[0].outputs.count;
    functions[1].name = "read";
    functions[1].outputs = list_results(values, true, m->slots + m->output_count);
    m->variable_count = functions[1].outputs.count;
    if (m->variable_count)
        functions[1].plan = weft_compile(plan->executor, WEFT_INFER, functions[1].outputs, NULL);
    weft_code *code = weft_generate("row", functions, m->variable_count ? 2 : 1);
    if (!code)
        return weft_last_status();
    write_source(m, code);
    weft_code_free(code);
    compile_and_load(m);
    for (size_t i = 0; i < m->output_count + m->variable_count; i++) {
        const int slot = m->slots[i];
        m->shapes[slot] = weft_value_shape(values[slot]);
        if (!wf_shape_is_known(&m->shapes[slot]))
            m->shapes[slot] = bound_shape(plan, values[slot]);
    }
    return WEFT_OK;
}

/* A plan on a GPU generates too. Its input may be strided, so all that it spans is fetched. */
static void fetch_input(const weft_plan *plan, const weft_tensor *fed, const weft_tensor *to) {
    const int64_t before = -wf_byte_span_of(fed).start;
    const weft_tensor span = test_zeros(WEFT_U8, WEFT_SHAPE(wf_byte_span_of(fed).bytes));
    weft_tensor on_host = *fed;
    on_host.data = (char *)span.data + before;
    on_host.device = span.device;
    ASSERT_OK(wf_copy_out(plan->executor->device, &span, (char *)fed->data - before));
    wf_copy_elements(to, &on_host);
}

/* An op_runner. Bad data is WEFT_ERROR_ARGUMENT, after which the variables are still given. */
static weft_status run_generated(weft_plan *plan, weft_value *const *values, void **kept,
                                 weft_tensor *results) {
    if (!*kept) {
        *kept = test_allocate(1, sizeof(module));
        WF_TRY(build_module(*kept, plan, values));
    }
    const module *m = *kept;
    void **arguments = test_allocate(m->inputs.count + OP_SLOTS, sizeof(void *)),
         **next = arguments;
    for (size_t i = 0; i < m->inputs.count; i++) {
        const weft_tensor *fed = &wf_port_of(plan, m->inputs.items[i])->tensor;
        const weft_tensor copy = spoilt(fed->dtype, fed->shape);
        fetch_input(plan, fed, &copy);
        *next++ = copy.data;
    }
    for (size_t i = 0; i < m->output_count + m->variable_count; i++) {
        const int slot = m->slots[i];
        results[slot] = spoilt(weft_value_dtype(values[slot]), m->shapes[slot]);
        *next++ = results[slot].data;
    }
    for (int slot = 0; slot < OP_SLOTS; slot++)
        if (values[slot] && !values[slot]->is_update)
            results[slot] = results[first_slot_of(values, slot)];
    if (!m->continues)
        m->start(m->model.data);
    const int step = m->call(m->model.data, arguments);
    return step ? wf_fail(WEFT_ERROR_ARGUMENT, "step %d found bad data", step) : WEFT_OK;
}

/* ---- The rows ---- */

/* The reasons for which the row that is being checked may be refused. */
static bool has_half_type, has_shape_from_data, is_cut;

static void find_reasons_to_refuse(const weft_graph *graph, weft_plan *plan) {
    has_half_type = has_shape_from_data = false;
    is_cut = plan->stages != NULL;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const wf_node *node = graph->nodes.items[i];
        for (int k = 0; k < node->op->output_count; k++)
            has_half_type |= node->outputs[k] && wf_is_half(wf_dtype_of(node->outputs[k]));
    }
    for (size_t i = 0; i < plan->port_count; i++)
        has_shape_from_data |= plan->ports[i].decides_shapes;
}

static void check_dtype(const op_case *row, weft_dtype dtype, bool is_first) {
    const unsigned edges = !getenv("WEFT_TEST_EDGES") ? 0
                           : is_first                 ? OP_AT_EVERY_EDGE
                                                      : OP_EDGES_OF_F64;
    const char *fault = op_find_fault_of_runner(row, dtype, run_generated, edges);
    if (!*fault)
        return;
    const bool was_refused = weft_last_status() == WEFT_ERROR_UNSUPPORTED;
    const op_problem problem = op_make_problem(row, dtype);
    op_results unused;
    ASSERT_OK(op_run_trial(&problem, &(op_variant){.inspect = find_reasons_to_refuse}, &unused));
    const bool is_named = (has_half_type && strstr(fault, "f16: cast to f32")) ||
                          (has_shape_from_data && strstr(fault, "a shape that depends on data")) ||
                          (is_cut && strstr(fault, "depends on computed data"));
    ck_assert_msg(was_refused && is_named, "%s: %s", weft_dtype_name(dtype), fault);
}

static void check_row(int index) {
    const op_case *row = op_row_at((size_t)index)->row;
    bool is_first = true;
    for (int dtype = WEFT_F32; dtype <= WF_LAST_DTYPE; dtype++) {
        if (op_row_has_dtype(row, (weft_dtype)dtype)) {
            check_dtype(row, (weft_dtype)dtype, is_first);
            is_first = false;
        }
    }
}

__attribute__((constructor)) static void register_rows(void) {
    op_register_row_tests(__FILE__, check_row);
}

/* ---- Bad data ---- */

/* Each takes scores [3, 1, 4] and one i32. */
typedef weft_value *data_reader(weft_graph *g, weft_value *scores, weft_value *number);

static weft_value *as_label(weft_graph *g, weft_value *scores, weft_value *number) {
    return weft_cross_entropy(g, weft_select(g, scores, 0, 0), number, NULL);
}

static weft_value *as_label_of_nll(weft_graph *g, weft_value *scores, weft_value *number) {
    return weft_nll_loss(g, weft_select(g, scores, 0, 0), number, NULL);
}

static weft_value *as_slice(weft_graph *g, weft_value *scores, weft_value *number) {
    return weft_index_select(g, scores, 2, number);
}

static weft_value *as_element(weft_graph *g, weft_value *scores, weft_value *number) {
    return weft_gather(g, scores, 2, weft_reshape(g, number, WEFT_SHAPE(1, 1, 1)));
}

static weft_value *as_slice_to_add_to(weft_graph *g, weft_value *scores, weft_value *number) {
    return weft_index_add(g, scores, 2, number, weft_slice(g, scores, 2, 0, 1, 1));
}

static weft_value *as_target(weft_graph *g, weft_value *scores, weft_value *number) {
    return weft_ctc_loss(g, scores, weft_unsqueeze(g, number, 0), NULL, NULL, NULL);
}

static weft_value *as_frames(weft_graph *g, weft_value *scores, weft_value *number) {
    weft_value *target = weft_constant(g, TENSOR_OF(WEFT_I32, WEFT_SHAPE(1, 1), 2));
    return weft_ctc_loss(g, scores, target, number, NULL, NULL);
}

static weft_value *as_place_in_cache(weft_graph *g, weft_value *scores, weft_value *number) {
    return weft_kv_cache(g, scores, 0, 6, number);
}

static weft_value *as_position(weft_graph *g, weft_value *scores, weft_value *number) {
    weft_attention_options options = WEFT_ATTENTION_DEFAULTS;
    options.layout = WEFT_SEQUENCE_FIRST;
    options.position = number;
    weft_value *keys = weft_concat(g, WEFT_VALUES(scores, scores), 0);
    return weft_attention(g, scores, keys, keys, NULL, &options);
}

static void check_range(data_reader *read) {
    weft_graph *g = weft_graph_new();
    weft_value *number = weft_input(g, "number", WEFT_I32, WEFT_SHAPE(1));
    weft_value *scores =
        weft_parameter(g, "scores", WEFT_F32, WEFT_SHAPE(3, 1, 4), weft_init_fill(-1));
    weft_value *values[OP_SLOTS] = {
        read(g, scores, number),
        weft_assign(g, scores, weft_add_scalar(g, scores, 1)), [OP_VARIABLES] = scores};
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, (weft_values){values, 2}, NULL);
    static const double numbers[] = {3, 4, -1, INT32_MAX, INT32_MIN};
    void *kept = NULL;
    for (size_t i = 0; i < WF_LENGTH(numbers); i++) {
        weft_tensor results[OP_SLOTS] = {0};
        ASSERT_OK(weft_feed(plan, number, TENSOR_OF(WEFT_I32, WEFT_SHAPE(1), numbers[i])));
        const weft_status status = run_generated(plan, values, &kept, results);
        ck_assert_int_eq(status, i == 0 ? WEFT_OK : WEFT_ERROR_ARGUMENT);
        ASSERT_ELEMENTS(results[OP_VARIABLES], 0, i == 0 ? 0 : -1);
    }
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(a_number_out_of_range_fails_and_changes_no_variable) {
    static data_reader *const readers[] = {as_label,   as_label_of_nll,    as_slice,
                                           as_element, as_slice_to_add_to, as_target,
                                           as_frames,  as_place_in_cache,  as_position};
    for (size_t i = 0; i < WF_LENGTH(readers); i++)
        check_range(readers[i]);
}

/* ---- What the rows do not show ---- */

/* Each takes x [1, 400, 250, 2]. */
typedef weft_value *long_sum(weft_graph *g, weft_value *x);

static weft_value *sum_of_all(weft_graph *g, weft_value *x) {
    return weft_sum(g, x, NULL);
}

static weft_value *sum_of_columns(weft_graph *g, weft_value *x) {
    return weft_sum(g, x, WEFT_AXES(0, 1, 2));
}

static weft_value *running_sum(weft_graph *g, weft_value *x) {
    return weft_cumsum(g, weft_flatten(g, x, 0, 2), 0);
}

static weft_value *sum_by_index(weft_graph *g, weft_value *x) {
    weft_value *indices = weft_expand(g, weft_scalar(g, WEFT_I32, 1), WEFT_SHAPE(100000));
    weft_value *table = weft_expand(g, weft_scalar(g, weft_value_dtype(x), 0), WEFT_SHAPE(2, 2));
    return weft_index_add(g, table, 0, indices, weft_flatten(g, x, 0, 2));
}

static weft_value *weight_gradient(weft_graph *g, weft_value *x, int64_t groups) {
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    options.channels_last = 1;
    options.groups = groups;
    weft_value *weight = weft_parameter(g, "weight", weft_value_dtype(x),
                                        WEFT_SHAPE(2, 2 / groups, 1, 1), weft_init_fill(1));
    weft_value *loss = weft_sum(g, weft_conv(g, x, weight, NULL, &options), NULL), *gradient = NULL;
    ASSERT_OK(weft_gradients(g, loss, WEFT_VALUES(weight), &gradient));
    return gradient;
}

static weft_value *dense_gradient(weft_graph *g, weft_value *x) {
    return weight_gradient(g, x, 1);
}

static weft_value *depthwise_gradient(weft_graph *g, weft_value *x) {
    return weight_gradient(g, x, 2);
}

static weft_value *norm_of_all(weft_graph *g, weft_value *x) {
    return weft_layer_norm(g, weft_flatten(g, x, 0, -1), NULL, NULL, NULL);
}

static weft_value *norm_of_columns(weft_graph *g, weft_value *x) {
    return weft_nn_batch_norm(g, "norm", weft_flatten(g, x, 0, 2), NULL);
}

/* Runs a plan for `count` values of x, as generated code or in the library. */
static const weft_tensor *evaluate(weft_graph *g, weft_value *const *values, size_t count,
                                   weft_value *x, weft_tensor elements, bool generated) {
    weft_executor *executor = weft_executor_new(g, NULL);
    const weft_values outputs = {(weft_value **)values, count};
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, outputs, NULL);
    weft_tensor *results = test_allocate(OP_SLOTS, sizeof *results);
    void *kept = NULL;
    ASSERT_OK(weft_feed(plan, x, elements));
    ASSERT_OK(generated ? run_generated(plan, values, &kept, results) : weft_run(plan));
    for (size_t i = 0; i < count && !generated; i++)
        results[i] = test_fetch(plan, values[i]);
    weft_executor_free(executor);
    return results;
}

/* The library's f64 result is the reference. */
static void check_long_sum(long_sum *build, weft_tensor elements) {
    weft_tensor results[2];
    for (int exact = 0; exact < 2; exact++) {
        weft_graph *g = weft_graph_new();
        weft_value *x = weft_input(g, "x", WEFT_F32, elements.shape);
        weft_value *values[OP_SLOTS] = {build(g, exact ? weft_cast(g, x, WEFT_F64) : x)};
        results[exact] = *evaluate(g, values, 1, x, elements, !exact);
        weft_graph_free(g);
    }
    ASSERT_CLOSE(results[0], results[1], test_tolerance(WEFT_F32));
}

/* The terms are nearly equal, so their roundings do not cancel, and their mean dwarfs their spread.
 */
TEST(long_sums_and_norms_stay_accurate) {
    static long_sum *const sums[] = {sum_of_all,   sum_of_columns, running_sum,
                                     sum_by_index, dense_gradient, depthwise_gradient,
                                     norm_of_all,  norm_of_columns};
    const weft_tensor x = test_random(WEFT_F32, WEFT_SHAPE(1, 400, 250, 2), 1000.1, 1000.2, 1);
    for (size_t i = 0; i < WF_LENGTH(sums); i++)
        check_long_sum(sums[i], x);
}

TEST(attention_drops_the_weights_that_the_library_drops) {
    const weft_tensor elements = test_random(WEFT_F32, WEFT_SHAPE(2, 3, 11, 11), -1, 1, 2);
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, elements.shape);
    weft_attention_options options = WEFT_ATTENTION_DEFAULTS;
    options.dropout = 0.4;
    options.causal = 1;
    weft_value *values[OP_SLOTS] = {weft_attention(g, x, weft_tanh(g, x), x, x, &options)};
    ASSERT_OK(weft_gradients(g, weft_sum(g, weft_square(g, values[0]), NULL), WEFT_VALUES(x),
                             &values[1]));
    const weft_tensor *generated = evaluate(g, values, 2, x, elements, true);
    const weft_tensor *expected = evaluate(g, values, 2, x, elements, false);
    for (int i = 0; i < 2; i++)
        ASSERT_CLOSE(generated[i], expected[i], test_tolerance(WEFT_F32));
    weft_graph_free(g);
}

TEST(a_cache_keeps_its_rows_from_call_to_call) {
    weft_graph *g = weft_graph_new();
    weft_value *position = weft_input(g, "position", WEFT_I32, WEFT_SHAPE(1));
    weft_value *row = weft_add_scalar(g, weft_cast(g, position, WEFT_F32), 10);
    weft_value *values[OP_SLOTS] = {weft_neg(g, weft_kv_cache(g, row, 0, 4, position))};
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, (weft_values){values, 1}, NULL);
    weft_tensor results[OP_SLOTS] = {0};
    void *kept = NULL;
    for (int i = 0; i < 3; i++) {
        ASSERT_OK(weft_feed(plan, position, TENSOR_OF(WEFT_I32, WEFT_SHAPE(1), i)));
        ASSERT_OK(run_generated(plan, values, &kept, results));
        ((module *)kept)->continues = true;
    }
    ASSERT_ELEMENTS(results[0], 0, -10, -11, -12, 0);
    weft_executor_free(executor);
    weft_graph_free(g);
}
