/* Calls public builders, one for each STEP_BYTES of the input, and runs the graph that they make.
 * A builder that fails spoils its graph, so the graph is then built again without that step. */
#include "export_graph.h"
#include "finetuning_steps.h"
#include "layer_steps.h"
#include "sequence_steps.h"
#include "solver_steps.h"
#include "training_steps.h"

enum { STEP_BYTES = 24, MOST_STEPS = 16, MOST_OUTPUTS = 6 };

/* Corpus files choose by position, so this table stays as it is. A step may be listed more than
 * once. */
static step *const steps[] = {unary,
                              unary,
                              unary,
                              activation,
                              activation,
                              binary,
                              binary,
                              arithmetic,
                              arithmetic,
                              arithmetic,
                              on_bits,
                              with_number,
                              choose_or_convert,
                              source,
                              random_values,
                              reduction,
                              reduction,
                              statistic,
                              along_axis,
                              ranking,
                              reshape,
                              reorder,
                              broadcast,
                              slice,
                              split,
                              join,
                              pad,
                              index_slices,
                              index_elements,
                              resize,
                              product,
                              product,
                              convolution,
                              convolution,
                              pooling,
                              attention,
                              rotary,
                              cache,
                              row_norm,
                              channel_norm,
                              norm_with_statistics,
                              class_loss,
                              element_loss,
                              dense_layer,
                              conv_layer,
                              norm_layer,
                              attention_layer,
                              recurrent_layer,
                              gradients,
                              gradients,
                              gradients,
                              optimizer,
                              optimizer,
                              assignment,
                              naming,
                              precision,
                              user_op,
                              scan_or_while,
                              scan_or_while,
                              branch,
                              state,
                              delay,
                              spectrum,
                              ctc_loss};

/* New rows go at the end of this one. */
static step *const more_steps[] = {forward_mode,  forward_mode, jacobian,       jacobian,
                                   batching,      batching,     batching,       custom_gradient,
                                   factorisation, solution,     lbfgs,          moving_average,
                                   categorical,   replacement,  adapters,       quantization,
                                   selection,     suppression,  integer_product};

/* One byte chooses. The third quarter of its values stand for the second table. */
static weft_value *any_step(builder *b) {
    _Static_assert(WF_LENGTH(steps) == 64, "a quarter of a byte's values");
    const size_t byte = (size_t)below(b->c, 256), row = byte % 64;
    return (byte / 64 == 2 ? more_steps[row % WF_LENGTH(more_steps)] : steps[row])(b);
}

typedef struct script {
    const uint8_t *bytes;
    size_t step_count;
    bool is_skipped[MOST_STEPS];
    weft_value *stranger;
} script;

static void require_lasting_error(weft_graph *graph) {
    const weft_status status = weft_graph_status(graph);
    REQUIRE(*weft_last_error());
    REQUIRE(!weft_scalar(graph, WEFT_F32, 1) && weft_last_status() == status);
}

/* False, with one more step to skip, if a builder failed. */
static bool build(script *s, builder *b) {
    *b = (builder){.g = new_bounded_graph(), .stranger = s->stranger};
    for (size_t i = 0; i < s->step_count; i++) {
        if (s->is_skipped[i])
            continue;
        choices c = choices_from(s->bytes + i * STEP_BYTES, STEP_BYTES);
        c.is_wild = c.bytes[0] >= 3 * WF_LENGTH(steps);
        b->c = &c;
        const weft_value *result = keep(b, any_step(b));
        b->c = NULL;
        if (weft_graph_status(b->g)) {
            REQUIRE(!result);
            require_lasting_error(b->g);
            weft_graph_free(b->g);
            s->is_skipped[i] = true;
            return false;
        }
    }
    return true;
}

#ifdef FUZZ_FILE_FORMATS
/* What a save accepts, a load must too. */
static void compare_with_reloaded(const trial *first) {
    if (first->options
            .check_finite) /* which forgives more if an unsaved optimizer scales its loss */
        return;
    trial unused = *first, t = *first;
    start_executor(&unused); /* with the variables as they were before the first run */
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = first->outputs;
    enum { CAPACITY = 1 << 17 };
    static char bytes[CAPACITY];
    size_t size;
    if (weft_save_model_to_memory(unused.executor, &model, bytes, CAPACITY, &size, NULL) ==
        WEFT_OK) {
        weft_graph *graph = new_bounded_graph();
        weft_register_op(graph, &cube);
        t.graph = graph;
        start_executor(&t);
        const weft_model *loaded =
            weft_load_model_from_memory(graph, t.executor, bytes, size, NULL);
        REQUIRE(loaded);
        t.outputs = loaded->outputs;
        REQUIRE(run_trial(&t));
        require_same_results(first, &t);
        weft_executor_free(t.executor);
        weft_graph_free(graph);
    }
    weft_executor_free(unused.executor);
}

static void export_outputs(const weft_graph *graph, weft_values outputs) {
    trial t = {.graph = graph};
    start_executor(&t);
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = outputs;
    weft_graph *empty = new_bounded_graph();
    export_and_import(t.executor, &model, empty);
    weft_graph_free(empty);
    weft_executor_free(t.executor);
}
#else
#define compare_with_reloaded NULL
#define export_outputs(graph, outputs) ((void)0)
#endif

/* The newest value, and some of the others. */
static void run(builder *b, choices *c) {
    weft_value *outputs[MOST_OUTPUTS] = {b->values[b->count - 1]};
    const size_t count = 1 + (size_t)below(c, MOST_OUTPUTS);
    for (size_t i = 1; i < count; i++)
        outputs[i] =
            b->values[b->count - 1 - below(c, one_in(c, 2) ? wf_min(b->count, 6) : b->count)];
    if (one_in(c, 16))
        REQUIRE(weft_graph_to_dot(b->g, NULL, 0) > 0 && weft_graph_summary(b->g, NULL, 0) > 0);
    const weft_values all = {outputs, count};
    run_graph(c, b->g, all, compare_with_reloaded);
    export_outputs(b->g, all);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (size < 2 * (size_t)STEP_BYTES)
        return 0;
    weft_graph *other = weft_graph_new();
    script s = {.bytes = bytes + STEP_BYTES,
                .step_count = (size_t)wf_min((int64_t)size / STEP_BYTES - 1, MOST_STEPS),
                .stranger = weft_scalar(other, WEFT_F32, 1)};
    builder b;
    while (!build(&s, &b))
        continue;
    choices c = choices_from(bytes, STEP_BYTES);
    if (b.count > 0)
        run(&b, &c);
    weft_graph_free(b.g);
    weft_graph_free(other);
    return 0;
}

/* Moving bytes would change the meaning of all that follow, so this mostly works on whole steps. */
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed) {
    choices c = {.key = seed};
    const int64_t count = (int64_t)size / STEP_BYTES, kind = below(&c, 8);
    uint8_t *step_bytes = bytes + below(&c, wf_max(count, 1)) * STEP_BYTES;
    const size_t rest = size - (size_t)(step_bytes - bytes);
    if (count < 2)
        return LLVMFuzzerMutate(bytes, size, capacity);
    if (kind < 2 && count > 2) {
        memmove(step_bytes, step_bytes + STEP_BYTES, rest - STEP_BYTES);
        return size - STEP_BYTES;
    }
    if (kind < 4 && count <= MOST_STEPS && size + STEP_BYTES <= capacity) {
        memmove(step_bytes + STEP_BYTES, step_bytes, rest);
        size += STEP_BYTES;
        step_bytes += STEP_BYTES;
    }
    if (kind >= 6) /* 255 makes a rare choice */
        step_bytes[below(&c, STEP_BYTES)] = one_in(&c, 2) ? 255 : (uint8_t)below(&c, 256);
    for (int i = kind == 5 /* the same builder */; kind < 6 && i < STEP_BYTES; i++)
        step_bytes[i] = (uint8_t)below(&c, 256);
    return size;
}
