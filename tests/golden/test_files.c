/* Every golden file loads whole, and gives the results that its release computed. */
#include "formats/model.h"
#include "golden/golden.h"
#include "graph/graph.h"

/* The results came from one processor's kernels, so their last bits are not promised. They include
 * gradients, which get four times the usual tolerance as they do in the op table. */
static double tolerance_of(weft_dtype dtype) {
    return 4 * test_tolerance(dtype);
}

/* For f32 state that was trained through f16 or bf16. */
#define HALF_TOLERANCE 2e-3

static bool is_close(double actual, double expected, double tolerance) {
    if (!isfinite(expected))
        return isnan(expected) ? isnan(actual) : actual == expected;
    return fabs(actual - expected) <= tolerance * fmax(1, fabs(expected));
}

/* Floats may differ by their own type's tolerance, or by `least_tolerance` if that is larger. */
static void assert_results(const char *path, const golden_tensors *actual,
                           const golden_tensors *expected, double least_tolerance) {
    ck_assert_uint_gt(expected->count, 0);
    for (size_t i = 0; i < expected->count; i++) {
        const char *name = expected->items[i].name;
        const weft_tensor right = expected->items[i].tensor, *found = golden_find(actual, name);
        ck_assert_msg(found && found->dtype == right.dtype &&
                          wf_shapes_equal(&found->shape, &right.shape),
                      "%s: %s is missing, or has another type or shape", path, name);
        const double tolerance =
            wf_is_float(right.dtype) ? fmax(tolerance_of(right.dtype), least_tolerance) : 0;
        for (int64_t k = 0; k < wf_count(&right.shape); k++)
            if (!is_close(test_at(*found, k), test_at(right, k), tolerance))
                ck_abort_msg("%s: element %lld of %s is %.17g, not %.17g", path, (long long)k, name,
                             test_at(*found, k), test_at(right, k));
    }
}

TEST(saved_graphs_give_their_results) {
    const char **paths = golden_paths("graphs/*.safetensors");
    ck_assert_ptr_nonnull(*paths);
    for (; *paths; paths++) {
        const golden_tensors *expected = golden_read(golden_results_path(*paths));
        assert_results(*paths, golden_run_graph(*paths, expected), expected, 0);
    }
}

static bool has_op(const weft_graph *graph, const weft_op *op) {
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (graph->nodes.items[i]->op == op)
            return true;
    return false;
}

TEST(every_storable_op_is_in_a_saved_graph) {
    weft_graph *all = weft_graph_new();
    const char **paths = golden_paths("graphs/*.safetensors");
    for (size_t i = 0; paths[i]; i++) {
        ASSERT_OK(weft_scope_begin(all, golden_text("file_%zu", i)));
        ASSERT_BUILT(weft_load_model(all, NULL, paths[i], NULL));
        ASSERT_OK(weft_scope_end(all));
    }
    const char *missing = "";
    for (size_t i = 0; wf_storable_op_at(i); i++)
        if (!has_op(all, wf_storable_op_at(i)))
            missing = golden_text("%s %s", missing, wf_storable_op_at(i)->name);
    ck_assert_msg(!*missing, "run write_golden, since no golden graph has:%s", missing);
    weft_graph_free(all);
}

static const golden_tensors *current_state(const golden_training *training) {
    golden_save_checkpoint(training, test_path("state.safetensors"));
    return golden_read(test_path("state.safetensors"));
}

static void assert_resumes(const golden_trainer *trainer, const char *path) {
    const golden_training training = golden_begin_training(trainer);
    weft_load_options options = WEFT_LOAD_DEFAULTS;
    options.state = WEFT_LOAD_TRAINING_STATE;
    options.refuse_extra = 1;
    ASSERT_OK(weft_load(training.executor, path, &options));

    const golden_tensors *stored = golden_read(path), *loaded = current_state(&training);
    for (size_t i = 0; i < stored->count; i++) {
        const weft_tensor *found = golden_find(loaded, stored->items[i].name);
        ck_assert_msg(found, "%s: %s was not loaded", path, stored->items[i].name);
        ASSERT_SAME_BITS(*found, stored->items[i].tensor);
    }

    golden_train(&training, GOLDEN_LATER_STEPS);
    /* State in f32 or f64 is only as exact as the narrowest type that the network computes in. */
    const weft_dtype narrowest = trainer->products     ? trainer->products
                                 : trainer->parameters ? trainer->parameters
                                                       : WEFT_F32;
    const double tolerance = wf_is_half(narrowest) ? HALF_TOLERANCE : tolerance_of(narrowest);
    assert_results(path, current_state(&training), golden_read(golden_results_path(path)),
                   tolerance);
    golden_end_training(&training);
}

REPEATED_TEST(checkpoints_resume_training, GOLDEN_TRAINER_COUNT) {
    const golden_trainer *trainer = &golden_trainers[_i];
    const char **paths = golden_paths(golden_text("checkpoints/%s.safetensors", trainer->name));
    ck_assert_msg(*paths, "run write_golden, since %s has no checkpoint", trainer->name);
    for (; *paths; paths++)
        assert_resumes(trainer, *paths);
}
