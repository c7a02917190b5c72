/* Imports an ONNX file, runs it, differentiates it, and then saves it and runs the saved graph.
 * It also exports the model again.
 *
 * The file's second byte is its IR version, which the importer ignores. Here it picks the options,
 * so that every input is an ordinary ONNX file. */
#include <string.h>

#include "base/random.h"
#include "exec/program.h"
#include "export_graph.h"
#include "fuzz.h"
#include "onnx_mutator.h"

enum { DROPS_HEAD = 1, FREEZES = 2, CHOOSES_OUTPUT = 4, TRAINS = 8, IN_SCOPE = 16, REUSES = 32 };
enum { MOST_BYTES = 24 << 20, MOST_WORK = 1 << 20, MOST_INPUT_ELEMENTS = 1 << 14 };

typedef struct trial {
    unsigned flags;
    size_t bytes_left; /* never refilled, so that it bounds the time spent building too */
    weft_allocator allocator;
} trial;

static void *allocate(void *user_data, size_t bytes, size_t alignment) {
    trial *t = user_data;
    if (bytes > t->bytes_left)
        return NULL;
    t->bytes_left -= bytes;
    return bounded_allocator.allocate(NULL, bytes, alignment);
}

static weft_graph *new_graph(trial *t) {
    return weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), &t->allocator});
}

static weft_executor *new_executor(const weft_graph *graph) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    return weft_executor_new(graph, &options);
}

/* Small whole numbers, which make sense as axes, lengths and indices too. */
static bool feed(const trial *t, weft_plan *plan, const weft_value *input, size_t place) {
    static int64_t elements[MOST_INPUT_ELEMENTS];
    static const double numbers[] = {1, 0, 2, 1, 3, -1, 0, 1};
    const weft_dtype dtype = weft_value_dtype(input);
    weft_shape shape = weft_value_shape(input);
    for (int64_t axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] == WEFT_ANY)
            shape.dims[axis] = (const int64_t[]){2, 3, 1, 0}[t->flags >> 6];
    const int64_t count = weft_shape_count(shape);
    if (count < 0 || count > MOST_INPUT_ELEMENTS)
        return false;
    for (int64_t i = 0; i < count; i++)
        wf_store_double(elements, dtype, i, numbers[((size_t)i + place) % WF_LENGTH(numbers)]);
    return weft_feed(plan, input, weft_tensor_view(elements, dtype, shape, 0)) == WEFT_OK;
}

/* The arena does not tell, since a broadcast view of any size takes no memory. */
static double work_of(const wf_program *program) {
    double work = 0;
    for (size_t n = 0; n < program->graph->nodes.count; n++) {
        const wf_node *node = program->graph->nodes.items[n];
        double trips = 1, of_node = 100 + node->flops / 16;
        for (const wf_body *body = node->body; body; body = body->outer)
            trips *= (double)wf_max(body->most_trips, 1);
        for (int i = 0; i < node->op->output_count; i++) {
            double count = node->outputs[i] != NULL; /* as if no axis were empty */
            for (int64_t axis = 0; count > 0 && axis < wf_shape_of(node->outputs[i])->rank; axis++)
                count *= (double)wf_max(wf_shape_of(node->outputs[i])->dims[axis], 1);
            of_node += count;
        }
        work += trips * of_node;
    }
    return work;
}

static bool is_quick(const wf_program *program) {
    return work_of(program) <= MOST_WORK;
}

/* All NaNs count as one, since a saved graph writes small constants as text. */
static uint64_t hash_of(uint64_t hash, const weft_tensor *tensor) {
    hash = wf_hash_text(hash, WF_SHAPE_TEXT(&tensor->shape));
    for (int64_t i = wf_count(&tensor->shape); i-- > 0;) {
        const double number = wf_load_double(tensor->data, tensor->dtype, i);
        uint64_t bits = 1;
        if (!wf_is_float(tensor->dtype))
            bits = (uint64_t)wf_load_integer(tensor->data, tensor->dtype, i);
        else if (!isnan(number))
            memcpy(&bits, &number, sizeof bits);
        hash = wf_random_bits(hash, bits);
    }
    return hash;
}

/* False if the run fails or is skipped. `hash` covers the results' shapes and bits. */
static bool run(const trial *t, weft_executor *executor, weft_mode mode, weft_values inputs,
                weft_values outputs, uint64_t *hash) {
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.guard_buffers = !(t->flags & REUSES);
    weft_plan *plan = weft_compile(executor, mode, outputs, &options);
    for (size_t i = 0; plan && i < inputs.count; i++)
        if (!feed(t, plan, inputs.items[i], i))
            return false;
    weft_report report = WEFT_REPORT_DEFAULTS;
    const weft_status reported = weft_plan_report(plan, &report);
    if (!plan || (!plan->stages && (reported || !is_quick(plan->current))))
        return false;
    admits_stage = is_quick;
    if (weft_run(plan)) {
        REQUIRE(!strstr(weft_last_error(), "the op wrote "));
        return false;
    }
    *hash = 0;
    for (size_t i = 0; i < outputs.count; i++) {
        weft_tensor result;
        REQUIRE(weft_result(plan, outputs.items[i], &result) == WEFT_OK);
        REQUIRE(result.dtype == weft_value_dtype(outputs.items[i]));
        REQUIRE(wf_shapes_match(&result.shape, wf_shape_of(outputs.items[i])));
        *hash = hash_of(*hash, &result);
    }
    return true;
}

static bool ran_out_of_memory(void) {
    return weft_last_status() == WEFT_ERROR_MEMORY;
}

/* The save comes before either run, so that both draw the same random numbers. */
static void save_and_load(trial *t, weft_executor *executor, const weft_model *model) {
    static char file[1 << 20];
    size_t size = 0;
    const weft_status saved =
        weft_save_model_to_memory(executor, model, file, sizeof file, &size, NULL);
    REQUIRE(saved == WEFT_OK || ran_out_of_memory() || size > sizeof file);
    uint64_t expected, hash;
    const bool ran = run(t, executor, WEFT_INFER, model->inputs, model->outputs, &expected);
    if (saved != WEFT_OK)
        return;
    weft_graph *graph = new_graph(t);
    weft_executor *second = new_executor(graph);
    const weft_model *loaded =
        second ? weft_load_model_from_memory(graph, second, file, size, NULL) : NULL;
    REQUIRE(loaded || ran_out_of_memory());
    if (loaded && ran)
        REQUIRE(run(t, second, WEFT_INFER, loaded->inputs, loaded->outputs, &hash)
                    ? hash == expected
                    : ran_out_of_memory());
    weft_executor_free(second);
    weft_graph_free(graph);
}

static void differentiate(const trial *t, weft_graph *graph, weft_executor *executor,
                          const weft_model *model) {
    weft_value *sources[8], *gradients[8];
    size_t count = 0;
    const weft_values leaves[] = {model->inputs, weft_graph_variables(graph)};
    for (size_t kind = 0; kind < WF_LENGTH(leaves); kind++)
        for (size_t i = 0; i < leaves[kind].count && count < WF_LENGTH(sources); i++)
            if (wf_is_float(weft_value_dtype(leaves[kind].items[i])))
                sources[count++] = leaves[kind].items[i];
    weft_value *loss = weft_sum(graph, model->outputs.items[0], NULL);
    if (weft_gradients(graph, loss, (weft_values){sources, count}, gradients) == WEFT_OK)
        run(t, executor, WEFT_TRAIN, model->inputs, (weft_values){gradients, count},
            &(uint64_t){0});
}

static void use_model(trial *t, weft_graph *graph, const weft_model *model) {
    weft_executor *executor = new_executor(graph);
    if (!executor)
        return;
    if (t->flags & TRAINS) {
        run(t, executor, WEFT_INFER, model->inputs, model->outputs, &(uint64_t){0});
        differentiate(t, graph, executor, model);
    } else {
        save_and_load(t, executor, model);
    }
    weft_graph *empty = new_graph(t);
    export_and_import(executor, model, empty);
    weft_graph_free(empty);
    weft_executor_free(executor);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    trial t = {size > 1 ? bytes[1] : 0,
               MOST_BYTES,
               {sizeof(weft_allocator), &t, allocate, bounded_allocator.release}};
    weft_onnx_options options = WEFT_ONNX_DEFAULTS;
    options.drop_head = (t.flags & DROPS_HEAD) != 0;
    options.freeze_statistics = (t.flags & FREEZES) != 0;
    options.train_constants = (t.flags & TRAINS) != 0;
    options.outputs = t.flags & CHOOSES_OUTPUT ? (const char *[]){"a"} : NULL;
    options.output_count = options.outputs != NULL;

    weft_graph *graph = new_graph(&t);
    if (t.flags & IN_SCOPE)
        weft_scope_begin(graph, "scope");
    const weft_model *model = weft_import_onnx_from_memory(graph, bytes, size, &options);
    REQUIRE((model != NULL) == (weft_graph_status(graph) == WEFT_OK));
    if (model)
        use_model(&t, graph, model);
    else
        REQUIRE(strncmp(weft_last_error(), "memory: ", 8) == 0);
    weft_graph_free(graph);
    return 0;
}
