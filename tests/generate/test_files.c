/* What the generated files promise, and what cannot be generated. */
#include <stdio.h>

#include "generate/twin.h"
#include "support/small_model.h"

static weft_code *generate(const char *name, weft_plan *plan) {
    weft_code_function function = WEFT_CODE_FUNCTION_DEFAULTS;
    function.plan = plan;
    return weft_generate(name, &function, 1);
}

/* Frees the graph. The result may be NULL. */
static weft_code *generate_value(const char *name, weft_graph *g, weft_value *y) {
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    ASSERT_BUILT(plan);
    weft_code *code = generate(name, plan);
    weft_executor_free(executor);
    weft_graph_free(g);
    return code;
}

static weft_status status_of(weft_code *code) {
    const weft_status status = code ? WEFT_OK : weft_last_status();
    weft_code_free(code);
    return status;
}

static weft_code *scaler(const char *name, double factor) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2));
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(2),
                                   (weft_initializer){WEFT_INIT_FILL, .a = factor});
    return generate_value(name, g, weft_mul(g, weft_relu(g, x), w));
}

/* ---- Names ---- */

static const char *const awkward_names[] = {"*/ #error /*",
                                            "a?\?/",
                                            "quote\"back\\",
                                            "line\nbreak",
                                            "int",
                                            "class",
                                            "errno",
                                            "model",
                                            "NAN",
                                            "a.b",
                                            "a_b",
                                            "A-B",
                                            "9",
                                            "__x",
                                            "\xe2\x80\xae\xe2\x80\xac",
                                            "\xc3\xa9",
                                            "memcpy",
                                            "arena_f32",
                                            "int64_t",
                                            "%s%n",
                                            "net_init",
                                            "row",
                                            "padding",
                                            "linux"};

TEST(names_from_a_model_stay_text) {
    weft_graph *g = weft_graph_new();
    weft_value *y = weft_input(g, "model*/", WEFT_F32, WEFT_SHAPE(3));
    const test_feed feeds[] = {
        {y, test_random(WEFT_F32, WEFT_SHAPE(3), 0, 1, 1)},
        {weft_input(g, "double", WEFT_F32, WEFT_SHAPE(3)), TENSOR_OF(WEFT_F32, WEFT_SHAPE(3), 2)},
        {NULL, {0}}};
    for (size_t i = 0; i < sizeof awkward_names / sizeof *awkward_names; i++)
        y = weft_add(g, y,
                     weft_parameter(g, awkward_names[i], WEFT_F32, WEFT_SHAPE(3),
                                    (weft_initializer){WEFT_INIT_NORMAL, .b = 1}));
    y = weft_name(g, weft_matmul(g, y, (weft_value *)feeds[1].input), "return */ ?\?/");
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan *plan =
        weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(y, weft_sgd(g, y, NULL)), NULL);
    ASSERT_BUILT(plan);
    const twin t = TWIN_OF(plan);
    twin_follows(&t, 0, feeds, 1e-5);
    twin_has_the_variables(&t, 1e-6); /* which finds them by their names */
    run_in_folder("%s -x c -std=gnu11 -fsyntax-only net.c", C_COMPILER); /* where linux is 1 */
    twin_free(&t);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(the_name_of_a_model_must_suit_c) {
    ASSERT_FAILS(status_of(scaler("for", 1)), WEFT_ERROR_ARGUMENT, "C or C++ has taken");
    ASSERT_FAILS(status_of(scaler("expf", 1)), WEFT_ERROR_ARGUMENT, "C or C++ has taken");
    ASSERT_FAILS(status_of(scaler("a\"b", 1)), WEFT_ERROR_ARGUMENT, "has a character");
    ASSERT_FAILS(status_of(scaler("../b", 1)), WEFT_ERROR_ARGUMENT, "has a character");
    ASSERT_FAILS(status_of(scaler("", 1)), WEFT_ERROR_ARGUMENT, "empty");
    ASSERT_FAILS(status_of(scaler(NULL, 1)), WEFT_ERROR_ARGUMENT, "NULL");
}

/* ---- The files ---- */

static const char two_models[] =
    "#include \"my-net.h\"\n#include \"x.h\"\n"
    "int main(void) {\n"
    "    static my_net first; static x second;\n"
    "    float both[2] = {-1, 2};\n"
    "    my_net_init(&first); x_init(&second);\n"
    "    return my_net_run(&first, both, both) || x_run(&second, both, both) ||\n"
    "           x_run(&second, both, NULL) || both[0] != 0 || both[1] != 30 ||\n"
    "           sizeof first != MY_NET_BYTES;\n"
    "}\n";

TEST(two_models_link_into_one_program) {
    weft_code *first = scaler("my-net", 3), *second = scaler("x", 5);
    ASSERT_OK(weft_save_code(first, test_path("")));
    ASSERT_OK(weft_save_code(second, test_path("")));
    ck_assert_int_eq(test_file_count(), 4);
    ck_assert_uint_eq(first->flash_bytes, 2 * sizeof(float));
    ck_assert_double_eq(first->operations[0], 2);
    test_write_file("main.c", two_models, strlen(two_models));
    run_in_folder("%s main.c my-net.c x.c -o both -lm && ./both", strict_compiler());
    ASSERT_FAILS(weft_save_code(first, test_path("missing")), WEFT_ERROR_IO, "missing/my-net.h");
    weft_code_free(first);
    weft_code_free(second);
}

static weft_code *generate_small_model(int64_t threads) {
    const small_model model = small_model_new(NULL);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = threads;
    weft_executor *executor = weft_executor_new(model.graph, &options);
    weft_code_function functions[] = {WEFT_CODE_FUNCTION_DEFAULTS, WEFT_CODE_FUNCTION_DEFAULTS};
    bool is_ready = model.update && executor;
    for (int i = 0; i < 2 && is_ready; i++) {
        functions[i].plan = weft_compile(executor, i ? WEFT_TRAIN : WEFT_INFER,
                                         WEFT_VALUES(i ? model.update : model.logits), NULL);
        is_ready = functions[i].plan && !small_model_feed(&model, functions[i].plan, 4, 1);
    }
    weft_code *code = is_ready ? weft_generate("net", functions, 2) : NULL;
    weft_executor_free(executor);
    weft_graph_free(model.graph);
    return code;
}

static const char list_writable[] = "nm net.o | grep ' [bBdDcC] '";
static const char list_needed[] =
    "nm -u net.o | grep -v -E ' (mem(cpy|set)|_+(GLOBAL|stack_chk).*|(exp|log|log1p|sqrt|pow|cos|"
    "fmax|fmin|hypot|floor|expm1|frexp|ldexp)f?)$'";

TEST(the_text_repeats_and_needs_only_maths) {
    weft_code *code = generate_small_model(1), *again = generate_small_model(3);
    ASSERT_BUILT(code);
    ASSERT_BUILT(again);
    ck_assert(strcmp(code->source, again->source) == 0 && strcmp(code->header, again->header) == 0);
    ASSERT_OK(weft_save_code(code, test_path("")));
    run_in_folder("%s -std=c99 -c net.c && ! %s && ! %s", C_COMPILER, list_writable, list_needed);
    weft_code_free(code);
    weft_code_free(again);
}

/* It has a loop, state, a constant to compute and a weight to lay out again. */
static weft_status generate_and_free(const weft_allocator *allocator, void *argument) {
    (void)argument;
    weft_graph *g = weft_graph_new_with(
        &(weft_graph_options){sizeof(weft_graph_options), .allocator = allocator});
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2, 2));
    weft_value *state = weft_state(g, "sum", WEFT_F32, WEFT_SHAPE(16), NULL);
    weft_value *step = weft_exp(g, weft_scalar(g, WEFT_F32, 1));
    weft_value *rows = weft_nn_linear(g, "fc", weft_div(g, x, step), 16, NULL);
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *sum = weft_loop_carry(loop, state);
    weft_loop_next(loop, sum, weft_add(g, sum, weft_loop_slice(loop, rows, 0)));
    weft_loop_end(loop);
    sum = weft_loop_final(loop, sum);
    weft_state_next(g, state, sum);
    weft_value *count = weft_parameter(g, "count", WEFT_F32, WEFT_SHAPE(16),
                                       (weft_initializer){WEFT_INIT_NORMAL, .b = 1});
    weft_value *update = weft_assign(g,
                                     weft_variable(g, "last", WEFT_BUFFER, WEFT_F32, WEFT_SHAPE(16),
                                                   (weft_initializer){WEFT_INIT_NORMAL, .b = 1}),
                                     count);
    weft_executor *executor =
        weft_executor_new(g, &(weft_executor_options){sizeof(weft_executor_options), .threads = 1});
    weft_plan *plan =
        executor ? weft_compile(executor, WEFT_INFER, WEFT_VALUES(sum, update), NULL) : NULL;
    const weft_status status = plan ? status_of(generate("net", plan))
                               : g  ? weft_last_status()
                                    : WEFT_ERROR_MEMORY;
    weft_executor_free(executor);
    weft_graph_free(g);
    return status;
}

TEST(any_allocation_may_fail) {
    test_each_allocation_failing(generate_and_free, NULL);
}

/* Equal layers share their kernels, so only the calls and the weights grow. */
TEST(the_text_grows_with_the_model) {
    size_t lengths[2];
    for (int size = 0; size < 2; size++) {
        weft_graph *g = weft_graph_new();
        weft_value *y = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(1, 2));
        for (int layer = 0; layer < (size ? 400 : 100); layer++) {
            char name[16];
            (void)snprintf(name, sizeof name, "layer%d", layer);
            y = weft_tanh(g, weft_nn_linear(g, name, y, 2, NULL));
        }
        weft_code *code = generate_value("deep", g, y);
        ASSERT_BUILT(code);
        ck_assert(!strstr(code->source, "WF_KERNEL void tanh_3"));
        ck_assert_uint_le(code->ram_bytes, 64);
        lengths[size] = strlen(code->source);
        weft_code_free(code);
    }
    ck_assert_uint_lt(lengths[1], 4.2 * (double)lengths[0]);
}

/* ---- Numbers ---- */

TEST(constants_keep_every_bit) {
    weft_graph *g = weft_graph_new();
    const weft_shape shape = WEFT_SHAPE(7);
    int64_t integers[] = {INT64_MIN, INT64_MAX, 0, -1, (INT64_C(1) << 53) + 1, 5, 6};
    weft_value *pick = weft_input(g, "pick", WEFT_BOOL, shape);
    const weft_tensor tables[] = {
        TENSOR_OF(WEFT_F32, shape, 0.1, -0.0, 3.4028234e38, 1.2e-38, 16777215, 1e10, -INFINITY),
        TENSOR_OF(WEFT_F64, shape, 0.1, -0.0, 1.7976931348623157e308, 1e-300, 1.0 / 3, 1e22,
                  INFINITY),
        WEFT_TENSOR(integers, 7)};
    weft_value *outputs[3];
    weft_tensor results[3];
    for (int i = 0; i < 3; i++) {
        outputs[i] =
            weft_where(g, pick, weft_constant(g, tables[i]), weft_scalar(g, tables[i].dtype, 1));
        results[i] = test_zeros(tables[i].dtype, shape);
    }
    weft_executor *executor = weft_executor_new(g, NULL);
    const twin t = TWIN_OF(weft_compile(executor, WEFT_INFER, (weft_values){outputs, 3}, NULL));
    ck_assert_int_eq(twin_call(&t, 0, FEEDS({pick, TENSOR_OF(WEFT_BOOL, shape, 1)}), results), 0);
    for (int i = 0; i < 3; i++)
        ASSERT_SAME_BITS(results[i], tables[i]);
    twin_free(&t);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* These three are the generator's own. The error is relative, down to the smallest results. */
TEST(exp_tanh_and_gelu_are_accurate_in_f32) {
    enum { COUNT = 20000 };
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(COUNT));
    weft_executor *executor = weft_executor_new(g, NULL);
    const twin t = TWIN_OF(weft_compile(
        executor, WEFT_INFER, WEFT_VALUES(weft_exp(g, x), weft_tanh(g, x), weft_gelu(g, x)), NULL));
    const weft_tensor xs = test_zeros(WEFT_F32, WEFT_SHAPE(COUNT));
    const weft_tensor ys[] = {test_zeros(WEFT_F32, xs.shape), test_zeros(WEFT_F32, xs.shape),
                              test_zeros(WEFT_F32, xs.shape)};
    float *at = xs.data;
    for (int i = 0; i < COUNT; i++)
        at[i] = (float)(88.72 * pow(2.0 * i / COUNT - 1, 3));
    memcpy(at, (float[]){NAN, INFINITY, -INFINITY, 88.8F, -1e30F}, 5 * sizeof *at);
    ck_assert_int_eq(twin_call(&t, 0, FEEDS({x, xs}), ys), 0);
    ASSERT_ELEMENTS(weft_tensor_view(ys[0].data, WEFT_F32, WEFT_SHAPE(5), 0), 0, NAN, INFINITY, 0,
                    INFINITY, 0);
    ASSERT_ELEMENTS(weft_tensor_view(ys[1].data, WEFT_F32, WEFT_SHAPE(5), 0), 0, NAN, 1, -1, 1, -1);
    for (int i = 5; i < COUNT; i++) {
        const double a = at[i], exact[] = {exp(a), tanh(a), a * erfc(-a * M_SQRT1_2) / 2};
        const double bounds[] = {2e-7, 3e-7, 6e-7 + (a < 0 ? 0.5e-7 * a * a : 0)};
        for (int k = 0; k < 3; k++)
            if (!(fabs(test_at(ys[k], i) - exact[k]) <= bounds[k] * fabs(exact[k]) + 1e-36))
                ck_abort_msg("function %d of %.9g is %.9g, not %.9g", k, a, test_at(ys[k], i),
                             exact[k]);
    }
    twin_free(&t);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* ---- Refusals ---- */

static weft_status infer_alike(weft_infer_context *context) {
    const weft_value *x = weft_infer_input(context, 0);
    return weft_infer_output(context, 0, weft_value_dtype(x), weft_value_shape(x));
}

static weft_status infer_from_elements(weft_infer_context *context) {
    weft_tensor lengths;
    const weft_status status = weft_infer_read(context, 0, &lengths);
    const int64_t length = !status && lengths.data ? *(const int64_t *)lengths.data : WEFT_ANY;
    return status ? status : weft_infer_output(context, 0, WEFT_F32, WEFT_SHAPE(length));
}

static weft_status compute_nothing(weft_compute_context *context) {
    (void)context;
    return WEFT_OK;
}

static weft_status decompose_to_tanh(weft_rewrite_context *context) {
    return weft_rewrite_set(context, 0,
                            weft_tanh(weft_rewrite_graph(context), weft_rewrite_input(context, 0)));
}

REPEATED_TEST(a_users_op_needs_a_decomposition, 2) {
    weft_graph *g = weft_graph_new();
    const weft_op op = {sizeof op,
                        "wobble",
                        1,
                        1,
                        1,
                        .infer_shape = infer_alike,
                        .compute = compute_nothing,
                        .decompose = _i ? decompose_to_tanh : NULL};
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2));
    weft_value *y = weft_apply(g, weft_register_op(g, &op), WEFT_VALUES(x), NULL, NULL);
    const weft_status status = status_of(generate_value("net", g, y));
    if (_i)
        ASSERT_OK(status);
    else
        ASSERT_FAILS(status, WEFT_ERROR_UNSUPPORTED, "(wobble): a user's op needs a decomposition");
}

TEST(what_cannot_be_generated_is_named) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY));
    ASSERT_FAILS(status_of(generate_value("net", g, weft_neg(g, x))), WEFT_ERROR_STATE,
                 "input x has no shape");
    g = weft_graph_new();
    x = weft_cast(g, weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2)), WEFT_F16);
    ASSERT_FAILS(status_of(generate_value("net", g, weft_cast(g, weft_neg(g, x), WEFT_F32))),
                 WEFT_ERROR_UNSUPPORTED, "(cast): generated code cannot compute in f16");
    g = weft_graph_new();
    const weft_op op = {sizeof op,
                        "sized",
                        1,
                        1,
                        1,
                        .infer_shape = infer_from_elements,
                        .compute = compute_nothing};
    x = weft_input(g, "lengths", WEFT_I64, WEFT_SHAPE(1));
    x = weft_apply(g, weft_register_op(g, &op), WEFT_VALUES(x), NULL, NULL);
    ASSERT_FAILS(status_of(generate_value("net", g, x)), WEFT_ERROR_UNSUPPORTED,
                 "a shape that depends on data");
    ASSERT_MESSAGE("input lengths");
    g = weft_graph_new();
    x = weft_nonzero(g, weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2)));
    ASSERT_FAILS(status_of(generate_value("net", g, x)), WEFT_ERROR_UNSUPPORTED,
                 "depends on computed data, so the plan cannot be generated as C");
    g = weft_graph_new();
    x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(65536, 32768));
    ASSERT_FAILS(status_of(generate_value("net", g, weft_neg(g, x))), WEFT_ERROR_UNSUPPORTED,
                 "too large");
}

/* A model that was saved with its update lists that among its outputs. */
TEST(an_update_makes_no_parameter) {
    weft_graph *g = weft_graph_new();
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(2), weft_init_fill(1));
    weft_value *loss = weft_sum(g, w, NULL), *outputs[] = {weft_sgd(g, loss, NULL), loss};
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_code_function f = WEFT_CODE_FUNCTION_DEFAULTS;
    f.plan = weft_compile(executor, WEFT_TRAIN, (weft_values){outputs, 2}, NULL);
    f.output_names = (const char *const[]){"step", "total"};
    ASSERT_FAILS(status_of(weft_generate("net", &f, 1)), WEFT_ERROR_ARGUMENT, "does not list");
    f.outputs = (weft_values){outputs, 2};
    weft_code *code = weft_generate("net", &f, 1);
    ASSERT_BUILT(code);
    ck_assert_ptr_nonnull(strstr(code->header, "int net_train(net *model, float *total);"));
    weft_code_free(code);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(a_bad_request_is_refused) {
    weft_graph *g = weft_graph_new();
    weft_value *a = weft_input(g, "a", WEFT_F32, WEFT_SHAPE(2));
    weft_value *b = weft_input(g, "b", WEFT_F32, WEFT_SHAPE(2)), *y = weft_add(g, a, b);
    weft_executor *executor = weft_executor_new(g, NULL), *other = weft_executor_new(g, NULL);
    weft_code_function f[] = {WEFT_CODE_FUNCTION_DEFAULTS, WEFT_CODE_FUNCTION_DEFAULTS};
    ASSERT_FAILS(status_of(weft_generate("net", f, 0)), WEFT_ERROR_ARGUMENT, "no functions");
    ck_assert_int_eq(status_of(weft_generate("net", f, 1)), WEFT_ERROR_ARGUMENT);
    f[0].plan = f[1].plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    ASSERT_FAILS(status_of(weft_generate("net", f, 2)), WEFT_ERROR_ARGUMENT, "\"net_run\" would");
    f[1].plan = weft_compile(other, WEFT_TRAIN, WEFT_VALUES(y), NULL);
    ASSERT_FAILS(status_of(weft_generate("net", f, 2)), WEFT_ERROR_ARGUMENT, "different executors");
    f[0].inputs = WEFT_VALUES(a);
    ASSERT_FAILS(status_of(weft_generate("net", f, 1)), WEFT_ERROR_ARGUMENT, "\"b\" is an input");
    f[0].inputs = WEFT_VALUES(a, b, a);
    ASSERT_FAILS(status_of(weft_generate("net", f, 1)), WEFT_ERROR_ARGUMENT, "listed twice");
    f[0].inputs = WEFT_VALUES(b, a);
    f[0].outputs = WEFT_VALUES(a);
    ASSERT_FAILS(status_of(weft_generate("net", f, 1)), WEFT_ERROR_ARGUMENT, "plan's outputs");
    weft_executor_free(other);
    weft_executor_free(executor);
    weft_graph_free(g);
}
