#include <stdio.h>

#include "base/random.h"
#include "formats/model.h"
#include "support/fixtures.h"

typedef struct net {
    weft_graph *g;
    weft_executor *executor;
    weft_model model;
    weft_value *ports[4];
} net;

static net empty_net(const weft_allocator *allocator) {
    weft_graph_options options = WEFT_GRAPH_DEFAULTS;
    options.allocator = allocator;
    net n = {weft_graph_new_with(&options), NULL, WEFT_MODEL_DEFAULTS};
    n.executor = test_executor(n.g, NULL);
    return n;
}

static void net_free(const net *n) {
    weft_executor_free(n->executor);
    weft_graph_free(n->g);
}

static weft_tensor batch(void) {
    return TENSOR_OF(WEFT_F32, WEFT_SHAPE(4, 3), 0.5, -1, 2, 0.25, 1.5);
}

static void train(const net *n, weft_value *output, int steps) {
    weft_value *loss = weft_mean(n->g, weft_square(n->g, output), NULL);
    weft_plan *plan =
        weft_compile(n->executor, WEFT_TRAIN, WEFT_VALUES(weft_sgd(n->g, loss, NULL)), NULL);
    for (int i = 0; i < steps; i++)
        ASSERT_OK(test_run(plan, FEEDS({weft_graph_inputs(n->g).items[0], batch()})));
}

/* It has every kind of leaf, a tied weight, an unused input and a variable that no output needs. */
static void build(net *n) {
    static const char *const output_names[] = {"y", "hidden"};
    *n = empty_net(NULL);
    weft_graph *g = n->g;
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 3));
    weft_name_dimension(g, x, 0, "batch");
    weft_value *h = weft_nn_linear(g, "fc", x, 20, NULL);
    h = weft_dropout(g, weft_nn_batch_norm(g, "norm", h, NULL), 0.25);
    h = weft_add(g, h, weft_constant(g, test_random(WEFT_F32, WEFT_SHAPE(20), -1, 1, 1)));
    h = weft_name(g, weft_maximum(g, h, weft_scalar(g, WEFT_F32, -INFINITY)), "features");
    const weft_tensor first = test_random(WEFT_F32, WEFT_SHAPE(20, 2), -1, 1, 2);
    weft_value *head = weft_parameter(g, "head", WEFT_F32, first.shape,
                                      (weft_initializer){WEFT_INIT_COPY, .tensor = &first});
    weft_name(g, head, "tied");
    weft_nn_linear(g, "spare", h, 1, NULL);
    n->ports[0] = weft_input(g, "unused", WEFT_I64, WEFT_SCALAR_SHAPE);
    n->ports[1] = x;
    n->ports[2] = weft_matmul(g, h, head);
    n->ports[3] = h;
    n->model = (weft_model){sizeof n->model, {n->ports, 2}, {n->ports + 2, 2}, NULL, output_names};
    train(n, n->ports[2], 3);
}

static const char *saved_net(void) {
    net n;
    build(&n);
    ASSERT_OK(weft_save_model(n.executor, &n.model, test_path("net"), NULL));
    net_free(&n);
    return test_path("net");
}

static net loaded_net(const char *path, const weft_load_model_options *options) {
    net n = empty_net(NULL);
    const weft_model *model = weft_load_model(n.g, n.executor, path, options);
    ASSERT_BUILT(model);
    n.model = *model;
    return n;
}

static weft_tensor predict(const net *n, const char *input, weft_value *output) {
    weft_plan *plan = weft_compile(n->executor, WEFT_INFER, WEFT_VALUES(output), NULL);
    ASSERT_OK(test_run(plan, FEEDS({weft_find(n->g, input), batch()})));
    return test_fetch(plan, output);
}

TEST(ports_names_and_roles_come_back) {
    const net n = loaded_net(saved_net(), NULL);
    ck_assert_uint_eq(n.model.inputs.count, 2);
    ck_assert_str_eq(n.model.input_names[0], "unused");
    ck_assert_ptr_eq(n.model.inputs.items[1], weft_find(n.g, "x"));
    ck_assert_int_eq(weft_value_shape(n.model.inputs.items[1]).dims[0], WEFT_ANY);
    ck_assert_str_eq(n.model.output_names[1], "hidden");
    ck_assert_ptr_eq(n.model.outputs.items[1], weft_find(n.g, "hidden"));
    ck_assert_str_eq(weft_value_name(n.model.outputs.items[1]), "features");
    ck_assert_ptr_eq(weft_find(n.g, "tied"), weft_find(n.g, "head"));
    ck_assert_int_eq(weft_value_role(weft_find(n.g, "norm.running_var")), WEFT_BUFFER);
    ck_assert_ptr_null(weft_find(n.g, "spare.weight"));
    ck_assert_ptr_null(weft_find(n.g, "optimizer.step"));
    net_free(&n);
}

TEST(named_dimensions_come_back) {
    const net n = loaded_net(saved_net(), NULL);
    for (int i = 0; i < 2 * WEFT_MAX_RANK; i++)
        ck_assert_str_eq(n.model.dimension_names[i], i == WEFT_MAX_RANK ? "batch" : "");
    ck_assert_str_eq(weft_value_dimension_name(weft_find(n.g, "x"), 0), "batch");
    net_free(&n);
}

TEST(an_input_of_the_callers_keeps_its_own_dimension_names) {
    const net n = empty_net(NULL);
    weft_value *x = weft_input(n.g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 3));
    weft_name_dimension(n.g, x, 0, "rows");
    ASSERT_BUILT(weft_load_model(n.g, n.executor, saved_net(), NULL));
    ck_assert_str_eq(weft_value_dimension_name(x, 0), "rows");
    net_free(&n);
}

TEST(training_goes_on_as_it_would_have) {
    net whole;
    build(&whole);
    const net n = loaded_net(saved_net(), NULL);
    train(&whole, whole.ports[2], 2);
    train(&n, n.model.outputs.items[0], 2);
    ASSERT_SAME_BITS(predict(&n, "x", n.model.outputs.items[0]),
                     predict(&whole, "x", whole.ports[2]));
    net_free(&n);
    net_free(&whole);
}

TEST(saving_a_loaded_model_gives_the_same_file) {
    const net n = loaded_net(saved_net(), NULL);
    ASSERT_OK(weft_save_model(n.executor, &n.model, test_path("again"), NULL));
    size_t size, again_size;
    const char *first = test_read_file(test_path("net"), &size);
    const char *again = test_read_file(test_path("again"), &again_size);
    ck_assert_uint_eq(again_size, size);
    ck_assert_mem_eq(first, again, size);
    net_free(&n);
}

TEST(another_executor_starts_from_the_initializers_or_loads_the_file) {
    net original;
    build(&original);
    const net n = loaded_net(saved_net(), NULL);
    weft_executor *fresh = test_executor(original.g, NULL), *other = test_executor(n.g, NULL);
    ASSERT_SAME_BITS(test_variable(other, weft_find(n.g, "fc.weight")),
                     test_variable(fresh, weft_find(original.g, "fc.weight")));
    ASSERT_FAILS(
        weft_read_variable(other, weft_find(n.g, "head"), test_zeros(WEFT_F32, WEFT_SHAPE(20, 2))),
        WEFT_ERROR_STATE, "head has no value yet");
    weft_load_options strict = WEFT_LOAD_DEFAULTS;
    strict.refuse_extra = 1;
    ASSERT_OK(weft_load(other, test_path("net"), &strict));
    ASSERT_SAME_BITS(test_variable(other, weft_find(n.g, "head")),
                     test_variable(original.executor, weft_find(original.g, "head")));
    weft_executor_free(fresh);
    weft_executor_free(other);
    net_free(&n);
    net_free(&original);
}

TEST(chosen_outputs_leave_the_rest_out) {
    weft_load_model_options options = WEFT_LOAD_MODEL_DEFAULTS;
    options.outputs = (const char *[]){"features"};
    options.output_count = 1;
    const net n = loaded_net(saved_net(), &options), whole = loaded_net(test_path("net"), NULL);
    ck_assert_ptr_null(weft_find(n.g, "head"));
    ck_assert_uint_eq(n.model.inputs.count, 1);
    ASSERT_SAME_BITS(predict(&n, "x", n.model.outputs.items[0]),
                     predict(&whole, "x", whole.model.outputs.items[1]));
    options.outputs = (const char *[]){"nothing"};
    ck_assert_ptr_null(weft_load_model(n.g, NULL, test_path("net"), &options));
    ASSERT_FAILS(weft_graph_status(n.g), WEFT_ERROR_FORMAT, "no value named nothing");
    net_free(&n);
    net_free(&whole);
}

TEST(a_model_loads_within_a_scope_onto_a_value_of_the_callers) {
    const net n = loaded_net(saved_net(), NULL);
    weft_scope_begin(n.g, "teacher");
    weft_name(n.g, weft_find(n.g, "x"), "x");
    const weft_model *teacher = weft_load_model(n.g, n.executor, test_path("net"), NULL);
    weft_scope_end(n.g);
    ASSERT_BUILT(teacher);
    ck_assert_ptr_eq(teacher->outputs.items[0], weft_find(n.g, "teacher.y"));
    ck_assert_ptr_ne(weft_find(n.g, "teacher.fc.weight"), weft_find(n.g, "fc.weight"));
    ASSERT_SAME_BITS(predict(&n, "x", teacher->outputs.items[0]),
                     predict(&n, "x", n.model.outputs.items[0]));
    net_free(&n);
}

TEST(a_later_dropout_repeats_no_loaded_mask) {
    net n = empty_net(NULL);
    weft_value *x = weft_input(n.g, "x", WEFT_F32, WEFT_SHAPE(64));
    weft_neg(n.g, weft_neg(n.g, x)); /* unsaved, so that the loaded graph is shorter */
    n.model.outputs = WEFT_VALUES(weft_dropout(n.g, x, 0.5));
    ASSERT_OK(weft_save_model(n.executor, &n.model, test_path("net"), NULL));
    const net loaded = loaded_net(test_path("net"), NULL);
    x = loaded.model.inputs.items[0];
    const test_feed *ones = FEEDS({x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(64), 1)});
    const weft_tensor saved = test_evaluate(loaded.g, loaded.model.outputs.items[0], ones);
    for (int i = 0; i < 4; i++)
        ck_assert_mem_ne(test_evaluate(loaded.g, weft_dropout(loaded.g, x, 0.5), ones).data,
                         saved.data, 64 * sizeof(float));
    net_free(&loaded);
    net_free(&n);
}

TEST(the_weights_are_in_memory_once) {
    net n = empty_net(NULL);
    const weft_tensor first = test_zeros(WEFT_F32, WEFT_SHAPE(1 << 18));
    n.model.outputs = WEFT_VALUES(weft_parameter(
        n.g, "w", WEFT_F32, first.shape, (weft_initializer){WEFT_INIT_COPY, .tensor = &first}));
    ASSERT_OK(weft_save_model(n.executor, &n.model, test_path("net"), NULL));
    net_free(&n);
    test_allocator *counted = test_allocator_new();
    weft_graph *g =
        weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), &counted->allocator});
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.allocator = &test_allocator_new()->allocator;
    weft_executor *executor = test_executor(g, &options);
    ASSERT_BUILT(weft_load_model(g, executor, test_path("net"), NULL));
    ck_assert_uint_lt(counted->largest, 1 << 20); /* the graph took none of them */
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* ---- User ops ---- */

typedef struct shift_attributes {
    double by;
} shift_attributes;

static weft_status infer_shift(weft_infer_context *context) {
    const weft_value *x = weft_infer_input(context, 0);
    return weft_infer_output(context, 0, weft_value_dtype(x), weft_value_shape(x));
}

static weft_status decompose_shift(weft_rewrite_context *context) {
    const shift_attributes *attributes = weft_rewrite_attributes(context);
    return weft_rewrite_set(context, 0,
                            weft_add_scalar(weft_rewrite_graph(context),
                                            weft_rewrite_input(context, 0), attributes->by));
}

static const weft_op *register_shift(weft_graph *g, const char *name) {
    const weft_attribute fields[] = {WEFT_ATTRIBUTE(shift_attributes, by), {0}};
    return weft_register_op(g,
                            &(weft_op){sizeof(weft_op), name, 1, 1, 1, .attributes = fields,
                                       .infer_shape = infer_shift, .decompose = decompose_shift});
}

TEST(user_ops_must_be_registered_and_are_not_taken_for_built_in_ones) {
    net n = empty_net(NULL);
    weft_value *y = weft_input(n.g, "x", WEFT_F32, WEFT_SHAPE(4, 3));
    y = weft_apply(n.g, register_shift(n.g, "shift"), WEFT_VALUES(y), &(shift_attributes){1}, NULL);
    y = weft_apply(n.g, register_shift(n.g, "relu"), WEFT_VALUES(y), &(shift_attributes){-3}, NULL);
    n.model.outputs = WEFT_VALUES(y);
    ASSERT_OK(weft_save_model(n.executor, &n.model, test_path("net"), NULL));

    const net bare = empty_net(NULL), ready = empty_net(NULL);
    ck_assert_ptr_null(weft_load_model(bare.g, bare.executor, test_path("net"), NULL));
    ASSERT_FAILS(weft_graph_status(bare.g), WEFT_ERROR_UNSUPPORTED,
                 "shift must be registered first; relu must be registered first");
    register_shift(ready.g, "shift");
    register_shift(ready.g, "relu");
    ASSERT_BUILT(weft_load_model(ready.g, ready.executor, test_path("net"), NULL));
    ASSERT_ELEMENTS(predict(&ready, "x", weft_find(ready.g, "output_0")), 0, -1.5, -3, 0, -1.75,
                    -0.5);
    net_free(&ready);
    net_free(&bare);
    net_free(&n);
}

/* ---- Refusals ---- */

TEST(a_save_checks_its_model) {
    net n;
    build(&n);
    const char *path = test_path("net");
    ASSERT_FAILS(weft_save_model(n.executor, NULL, path, NULL), WEFT_ERROR_ARGUMENT, "an output");
    weft_model model = n.model;
    model.inputs.count = 1;
    ASSERT_FAILS(weft_save_model(n.executor, &model, path, NULL), WEFT_ERROR_ARGUMENT, "need x");
    model.inputs = n.model.outputs;
    ASSERT_FAILS(weft_save_model(n.executor, &model, path, NULL), WEFT_ERROR_ARGUMENT, "computed");
    model = n.model;
    model.output_names = (const char *[]){"x", "h"};
    ASSERT_FAILS(weft_save_model(n.executor, &model, path, NULL), WEFT_ERROR_ARGUMENT, "name x");
    ck_assert_int_eq(test_file_count(), 0);
    net_free(&n);
}

/* Saves one node of a built-in op, as a later version might define it: with one more attribute. */
static weft_status save_built_in(const char *name, const char *attribute, int64_t value) {
    const weft_op op = {.name = name,
                        .max_inputs = 1,
                        .output_count = 1,
                        .attributes =
                            (const weft_attribute[]){{attribute, WEFT_ATTRIBUTE_INT, 0}, {0}},
                        .infer_shape = wf_storable_op("copy")->infer_shape};
    const net n = empty_net(NULL);
    weft_value *x = weft_input(n.g, "x", WEFT_F32, WEFT_SHAPE(2));
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs =
        WEFT_VALUES(weft_name(n.g, wf_apply(n.g, &op, WEFT_VALUES(x), &value, NULL), "y"));
    const weft_status status = weft_save_model(n.executor, &model, test_path("net"), NULL);
    net_free(&n);
    return status;
}

TEST(what_the_stored_vocabulary_lacks_is_refused_by_name) {
    ASSERT_FAILS(save_built_in("warp", "axis", 0), WEFT_ERROR_UNSUPPORTED, "the op warp");
    ASSERT_FAILS(save_built_in("softmax", "heat", 1), WEFT_ERROR_UNSUPPORTED, "heat of softmax");
    ASSERT_FAILS(save_built_in("matmul", "form", 9), WEFT_ERROR_UNSUPPORTED, "form of matmul");
    ck_assert_int_eq(test_file_count(), 0);
    ASSERT_OK(save_built_in("softmax", "heat", 0));
}

static weft_status try_to_load(const void *bytes, size_t size) {
    const net n = empty_net(NULL);
    weft_load_model_from_memory(n.g, n.executor, bytes, size, NULL);
    const weft_status status = weft_graph_status(n.g);
    net_free(&n);
    return status;
}

TEST(a_truncated_file_or_a_plain_checkpoint_is_refused) {
    size_t size;
    const char *bytes = test_read_file(saved_net(), &size);
    for (size_t length = 0; length < size; length += 61)
        ASSERT_FAILS(try_to_load(bytes, length), WEFT_ERROR_FORMAT, "truncated");
    const net n = loaded_net(test_path("net"), NULL);
    ASSERT_OK(weft_save(n.executor, test_path("weights"), NULL));
    bytes = test_read_file(test_path("weights"), &size);
    ASSERT_FAILS(try_to_load(bytes, size), WEFT_ERROR_FORMAT, "no graph");
    net_free(&n);
}

/* Replaces the first `from` in the header, where ' stands for a quote within the graph's text. */
static weft_status try_edited(const char *path, const char *from, const char *to) {
    char texts[2][128] = {""};
    for (int i = 0; i < 2; i++)
        for (const char *c = i ? to : from; *c; c++)
            (void)snprintf(strchr(texts[i], 0), 3, *c == '\'' ? "\\\"" : "%c", *c);
    size_t size;
    const char *bytes = test_read_file(path, &size), *found = strstr(bytes + 8, texts[0]);
    ck_assert_msg(found, "the header lacks %s", from);
    const size_t before = (size_t)(found - bytes), cut = strlen(texts[0]), added = strlen(texts[1]);
    char *edited = test_allocate(size + added, 1);
    memcpy(edited, bytes, before);
    memcpy(edited + before, texts[1], added);
    memcpy(edited + before + added, found + cut, size - before - cut);
    *(uint64_t *)edited += added - cut;
    return try_to_load(edited, size + added - cut);
}

static const struct {
    const char *from, *to;
    weft_status status;
    const char *message;
} edits[] = {
    {"graph_version\":\"1", "graph_version\":\"2", WEFT_ERROR_UNSUPPORTED, "needs a newer Weft"},
    {"'nodes':[", "'nodes':", WEFT_ERROR_FORMAT, "not JSON"},
    {"'op':'dropout'", "'op':'warp'", WEFT_ERROR_UNSUPPORTED, "warp is no op"},
    {"'probability'", "'novelty'", WEFT_ERROR_UNSUPPORTED, "no attribute novelty"},
    {"'probability':0.25", "'probability':[]", WEFT_ERROR_FORMAT, "wrong type"},
    {"'probability':0.25", "'probability':7", WEFT_ERROR_FORMAT, "(dropout): the probability"},
    {"'form':1", "'form':4", WEFT_ERROR_FORMAT, "matmul has no form 4"},
    {"'form':1", "'form':-1", WEFT_ERROR_FORMAT, "matmul has no form -1"},
    {"'op':'matmul'", "'op':'fused_matmul'", WEFT_ERROR_UNSUPPORTED, "fused_matmul is no op"},
    {"'inputs':[[0,0]", "'inputs':[[99,0]", WEFT_ERROR_FORMAT, "no output of an earlier node"},
    {"'inputs':[[0,0]", "'inputs':[[0,1]", WEFT_ERROR_FORMAT, "no output of an earlier node"},
    {"'shape':[-1,3]", "'shape':[-1,5]", WEFT_ERROR_FORMAT, "fc (matmul)"},
    {"'shape':[-1,2]", "'shape':[-1,7]", WEFT_ERROR_FORMAT, "saved as giving f32 [?, 7]"},
    {"'names':['fc.bias']", "'names':['other']", WEFT_ERROR_FORMAT, "1 missing: other"},
    {"'names':['fc.bias']", "'names':['x']", WEFT_ERROR_FORMAT, "used twice: x"},
    {"'inputs':['unused'", "'inputs':['y'", WEFT_ERROR_FORMAT, "listed as an input"},
    {"['batch','']", "['batch']", WEFT_ERROR_FORMAT, "one dimension name for each axis"},
    {"['batch','']", "['batch',3]", WEFT_ERROR_FORMAT, "one dimension name for each axis"},
    {"'elements':['-inf']", "'elements':[]", WEFT_ERROR_FORMAT, "elements"},
    {"\"weft.constant.", "\"constant.", WEFT_ERROR_FORMAT, "elements"},
    {"'role':'buffer'", "'role':'guest'", WEFT_ERROR_FORMAT, "role"},
};

TEST(an_inconsistent_file_is_refused_with_the_cause) {
    const char *path = saved_net();
    for (size_t i = 0; i < WF_LENGTH(edits); i++)
        ASSERT_FAILS(try_edited(path, edits[i].from, edits[i].to), edits[i].status,
                     edits[i].message);
}

/* Replaces a random part of `json` by another JSON value. */
static void damage(json_t *json, uint64_t seed) {
    static const char *const values[] = {
        "null", "-1",   "0",    "1",    "4611686018427387904", "[]", "[[1,0]]", "\"x\"", "0.5",
        "{}",   "\"\"", "[-1]", "true", "\"constant\""};
    for (uint64_t depth = 1;; depth++) {
        const size_t size = json_array_size(json) + json_object_size(json);
        size_t place = wf_random_bits(seed, depth) % size;
        void *entry = json_object_iter(json);
        for (; entry && place > 0; place--)
            entry = json_object_iter_next(json, entry);
        json_t *part = entry ? json_object_iter_value(entry) : json_array_get(json, place);
        if (json_array_size(part) + json_object_size(part) && wf_random_unit(seed, depth) < 0.8) {
            json = part;
            continue;
        }
        part =
            json_loads(values[wf_random_bits(seed, 0) % WF_LENGTH(values)], JSON_DECODE_ANY, NULL);
        ck_assert(!(entry ? json_object_iter_set_new(json, entry, part)
                          : json_array_set_new(json, place, part)));
        return;
    }
}

TEST(damage_to_any_part_of_the_graph_is_survived) {
    size_t size;
    const char *bytes = test_read_file(saved_net(), &size);
    const uint64_t length = *(const uint64_t *)bytes, data_bytes = size - 8 - length;
    json_t *header = json_loadb(bytes + 8, length, 0, NULL);
    json_t *metadata = json_object_get(header, WF_METADATA_KEY);
    json_t *sound = json_loads(json_string_value(json_object_get(metadata, WF_GRAPH_KEY)), 0, NULL);
    char *file = test_allocate(2 * size, 1);
    int refused = 0;
    for (uint64_t seed = 0; seed < 600; seed++) {
        json_t *graph = json_deep_copy(sound);
        damage(seed % 8 ? json_object_get(graph, "nodes") : graph, seed);
        ASSERT_OK(wf_put_as_text(metadata, WF_GRAPH_KEY, graph));
        json_decref(graph);
        const uint64_t written = *(uint64_t *)file =
            json_dumpb(header, file + 8, size, JSON_COMPACT);
        memcpy(file + 8 + written, bytes + 8 + length, data_bytes);
        const weft_status status = try_to_load(file, 8 + written + data_bytes);
        ck_assert_msg(!status || status == WEFT_ERROR_FORMAT || status == WEFT_ERROR_UNSUPPORTED,
                      "%s", weft_last_error());
        refused += status != WEFT_OK;
    }
    ck_assert_int_gt(refused, 300);
    json_decref(sound);
    json_decref(header);
}

static weft_status load_and_save(const weft_allocator *allocator, void *path) {
    weft_graph *g =
        weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), allocator});
    weft_executor *executor = g ? weft_executor_new(g, NULL) : NULL;
    const weft_model *model = executor ? weft_load_model(g, executor, path, NULL) : NULL;
    size_t size;
    const weft_status status =
        model ? weft_save_model_to_memory(executor, model, NULL, 0, &size, NULL)
              : weft_last_status();
    weft_executor_free(executor);
    weft_graph_free(g);
    return status;
}

TEST(any_allocation_may_fail) {
    test_each_allocation_failing(load_and_save, (void *)saved_net());
}

TEST(a_loaded_optimizer_that_scales_its_loss_may_overflow_under_check_finite) {
    weft_graph *g = weft_graph_new(), *other = weft_graph_new();
    weft_mixed_precision(g, WEFT_F16);
    weft_value *x = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 3), 8));
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs =
        WEFT_VALUES(weft_sgd(g, weft_sum(g, weft_nn_linear(g, "fc", x, 2, NULL), NULL), NULL));
    weft_executor *saver = test_executor(g, NULL), *executor = test_executor(other, NULL);
    ASSERT_OK(weft_save_model(saver, &model, test_path("model"), NULL));
    const weft_model *loaded = weft_load_model(other, executor, test_path("model"), NULL);
    ASSERT_BUILT(loaded);
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.check_finite = 1;
    ASSERT_OK(weft_run(weft_compile(executor, WEFT_TRAIN, loaded->outputs, &options)));
    ASSERT_ELEMENTS(test_variable(executor, weft_find(other, "optimizer.loss_scale")), 0, 32768);
    weft_executor_free(executor);
    weft_executor_free(saver);
    weft_graph_free(other);
    weft_graph_free(g);
}

TEST(a_padding_row_starts_at_zero_in_a_loaded_graph_too) {
    net saved = empty_net(NULL);
    const net loaded = empty_net(NULL);
    weft_embedding_options options = WEFT_EMBEDDING_DEFAULTS;
    options.padding_idx = &(const int64_t){1};
    weft_value *indices = weft_input(saved.g, "indices", WEFT_I64, WEFT_SHAPE(2));
    weft_value *y = weft_nn_embedding(saved.g, "words", indices, 3, 1, &options);
    saved.model.outputs = (weft_values){&y, 1};
    ASSERT_OK(weft_save_model(saved.executor, &saved.model, test_path("model"), NULL));
    ASSERT_BUILT(weft_load_model(loaded.g, loaded.executor, test_path("model"), NULL));
    weft_executor *fresh = test_executor(loaded.g, NULL);
    const weft_tensor table = test_variable(fresh, weft_find(loaded.g, "words.weight"));
    ck_assert(test_at(table, 0) != 0 && test_at(table, 1) == 0 && test_at(table, 2) != 0);
    weft_executor_free(fresh);
    net_free(&saved);
    net_free(&loaded);
}
