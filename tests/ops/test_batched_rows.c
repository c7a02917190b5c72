/* For each row of the op table, with its derivatives, weft_vmap() gives what a run for each sample
 * gives. The table has compared such runs with the reference. Each row is batched in all its inputs
 * at once and in each alone, since a rule depends on which of them are shared. */
#include <inttypes.h>
#include <stdio.h>

#include "exec/plan.h"
#include "graph/loops/body.h"
#include "support/op_trial.h"

enum { SAMPLES = 3, MOST_FEEDS = 2 * OP_MAX_INPUTS + OP_MAX_OUTPUTS, LARGE_INPUTS = 2048 };

static const op_row *entry;
static bool is_first_trial;

/* The row's graph, and what its plan was fed. */
typedef struct row_graph {
    weft_graph *graph;
    weft_mode mode;
    weft_value *outputs[OP_SLOTS];
    size_t output_count;
    test_feed feeds[MOST_FEEDS];
    int feed_count;
} row_graph;

static bool is_in_family(const char *family) {
    return strncmp(entry->name, family, strlen(family)) == 0;
}

/* Rotating the elements keeps labels and indices in their range. But CTC's targets are padded with
 * numbers that are no labels, so they and their lengths stay in place. */
static weft_tensor make_batch(weft_tensor first) {
    const int64_t count = wf_count(&first.shape);
    weft_shape shape = {first.shape.rank + 1, {SAMPLES}};
    memcpy(shape.dims + 1, first.shape.dims, (size_t)first.shape.rank * sizeof(int64_t));
    const weft_tensor batch = test_zeros(first.dtype, shape);
    const bool rotates = wf_is_float(first.dtype) || !is_in_family("loss/ctc");
    for (int64_t k = 0; k < SAMPLES; k++) {
        const double scale = wf_is_float(first.dtype) ? 1 - (double)k / 16 : 1;
        for (int64_t i = 0; i < count; i++)
            wf_store_double(batch.data, batch.dtype, k * count + i,
                            scale * test_at(first, (i + k * rotates) % count));
    }
    return batch;
}

static weft_tensor sample_of(weft_tensor batch, int64_t k) {
    weft_shape shape = {.rank = batch.shape.rank - 1};
    memcpy(shape.dims, batch.shape.dims + 1, (size_t)shape.rank * sizeof(int64_t));
    return weft_tensor_view(wf_element(batch.data, batch.dtype, k * wf_count(&shape)), batch.dtype,
                            shape, 0);
}

/* A new executor starts from the same random state and running statistics each time. */
static weft_status evaluate(const row_graph *row, const char *device, weft_value *const *outputs,
                            const test_feed *feeds, weft_tensor *results) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    options.device = device;
    weft_executor *executor = weft_executor_new(row->graph, &options);
    weft_plan *plan =
        weft_compile(executor, row->mode, (weft_values){outputs, row->output_count}, NULL);
    weft_status status = plan ? WEFT_OK : weft_last_status();
    for (const test_feed *feed = feeds; !status && feed < feeds + row->feed_count; feed++)
        if (wf_port_of(plan, feed->input))
            status = weft_feed(plan, feed->input, feed->tensor);
    status = status ? status : weft_run(plan);
    for (size_t i = 0; !status && i < row->output_count; i++)
        results[i] = test_fetch(plan, outputs[i]);
    weft_executor_free(executor);
    return status;
}

static void compare(weft_tensor actual, weft_tensor expected, double tolerance, unsigned batched,
                    size_t output) {
    ck_assert_msg(actual.dtype == expected.dtype && wf_shapes_equal(&actual.shape, &expected.shape),
                  "%s, inputs 0x%x, output %zu: a sample is %s, not %s", entry->name, batched,
                  output, WF_SHAPE_TEXT(&actual.shape), WF_SHAPE_TEXT(&expected.shape));
    const int64_t count = wf_count(&expected.shape);
    double largest = 1;
    for (int64_t i = 0; i < count; i++)
        largest =
            isfinite(test_at(expected, i)) ? fmax(largest, fabs(test_at(expected, i))) : largest;
    for (int64_t i = 0; i < count; i++) {
        const double a = test_at(actual, i), e = test_at(expected, i);
        if (!(a == e || fabs(a - e) <= tolerance * largest || (isnan(a) && isnan(e))))
            ck_abort_msg("%s, inputs 0x%x, output %zu: element %" PRId64 " is %.12g, not %.12g",
                         entry->name, batched, output, i, a, e);
    }
}

/* The cases that docs/batching.md lists as running once for each sample. */
static bool may_loop(const wf_node *node, bool is_length_known) {
    const char *op = node->op->name;
    if (strncmp(op, "conv", 4) == 0)
        return !is_length_known;
    if (strcmp(op, "attention") == 0)
        return node->inputs[4] || node->inputs[5]; /* a position, or dropout */
    if (strcmp(op, "cross_entropy") == 0 || strcmp(op, "nll_loss") == 0)
        return node->inputs[2]; /* class weights */
    return is_in_family("state/") || is_in_family("optimizer/");
}

static void refuse_loops(const weft_graph *graph, size_t first, bool is_length_known) {
    for (size_t i = first; i < graph->nodes.count; i++) {
        const wf_node *node = graph->nodes.items[i];
        if (wf_loop_role_of(node) == WF_LOOP_BEGIN && !wf_loop_role_of(node->owner) &&
            !may_loop(node->owner, is_length_known))
            ck_abort_msg("%s: %s runs once for each sample", entry->name, node->owner->op->name);
    }
}

/* Returns false if the row has no meaning for a batch, and was refused for that reason. */
static bool build_batched(const row_graph *row, unsigned batched, bool is_length_known,
                          test_feed *feeds, weft_value **results) {
    weft_graph *g = row->graph;
    weft_value *samples[MOST_FEEDS], *batches[MOST_FEEDS];
    size_t count = 0;
    const size_t first_node = g->nodes.count;
    weft_attempt_begin(g);
    for (int i = 0; i < row->feed_count; i++) {
        feeds[i] = row->feeds[i];
        if (!(batched >> i & 1))
            continue;
        samples[count] = (weft_value *)feeds[i].input;
        weft_shape shape = {wf_rank_of(samples[count]) + 1, {is_length_known ? SAMPLES : WEFT_ANY}};
        for (int64_t axis = 1; axis < shape.rank; axis++)
            shape.dims[axis] = wf_length_of(samples[count], axis - 1);
        char name[32];
        (void)snprintf(name, sizeof name, "batch_%zu", g->nodes.count);
        batches[count] = weft_input(g, name, feeds[i].tensor.dtype, shape);
        feeds[i] = (test_feed){batches[count++], make_batch(feeds[i].tensor)};
    }
    weft_vmap(g, (weft_values){row->outputs, row->output_count}, (weft_values){samples, count},
              (weft_values){batches, count}, results, NULL);
    if (weft_attempt_end(g) == WEFT_OK) {
        refuse_loops(g, first_node, is_length_known);
        return true;
    }
    ck_assert_msg(strstr(weft_last_error(), "carried between runs") ||
                      strstr(weft_last_error(), "update a variable") ||
                      strstr(weft_last_error(), "cannot add an axis") ||
                      strstr(weft_last_error(), "to have one shape") ||
                      strstr(weft_last_error(), "choose its side"),
                  "%s, inputs 0x%x: %s", entry->name, batched, weft_last_error());
    return false;
}

static void check_batched(row_graph row, unsigned batched, bool is_length_known) {
    test_feed feeds[MOST_FEEDS], own[MOST_FEEDS];
    weft_value *results[OP_SLOTS];
    weft_tensor actual[OP_SLOTS], expected[OP_SLOTS];
    if (!batched || !build_batched(&row, batched, is_length_known, feeds, results))
        return;
    weft_status status = evaluate(&row, test_device(), results, feeds, actual);
    if (status && strstr(weft_last_error(), "training updates the running statistics")) {
        row.mode = WEFT_INFER;
        status = evaluate(&row, test_device(), results, feeds, actual);
    }
    ck_assert_msg(!status, "%s, inputs 0x%x: %s", entry->name, batched, weft_last_error());
    for (int64_t k = 0; k < SAMPLES; k++) {
        for (int i = 0; i < row.feed_count; i++)
            own[i] =
                (test_feed){row.feeds[i].input,
                            batched >> i & 1 ? sample_of(feeds[i].tensor, k) : feeds[i].tensor};
        ASSERT_OK(evaluate(&row, "cpu", row.outputs, own, expected));
        double tolerance = 0; /* of the coarsest type that the numbers pass through */
        for (size_t i = 0; i < row.output_count; i++)
            tolerance = fmax(tolerance, test_tolerance(expected[i].dtype));
        for (int i = 0; i < row.feed_count; i++)
            tolerance = fmax(tolerance, test_tolerance(own[i].tensor.dtype));
        tolerance *= fmax(entry->row->tolerance, 1);
        for (size_t i = 0; i < row.output_count; i++)
            compare(sample_of(actual[i], k), expected[i],
                    wf_is_float(expected[i].dtype) ? tolerance : 0, batched, i);
    }
}

static void check_plan(const weft_graph *graph, weft_plan *plan) {
    row_graph row = {(weft_graph *)graph, plan->mode == WEFT_TRAIN ? WEFT_TRAIN : WEFT_INFER};
    unsigned all = 0;
    int64_t elements = 0;
    for (const wf_port *port = plan->ports; port < plan->ports + plan->port_count; port++) {
        if (port->is_output && !port->value->is_update)
            row.outputs[row.output_count++] = (weft_value *)port->value;
        if (!port->is_input)
            continue;
        all |= (unsigned)(port->tensor.shape.rank < WEFT_MAX_RANK) << row.feed_count;
        elements += wf_count(&port->tensor.shape);
        row.feeds[row.feed_count++] = (test_feed){port->value, port->tensor};
    }
    if (row.output_count == 0) /* it only updates variables: see tests/exec/test_vmap.c */
        return;
    check_batched(row, all, is_first_trial);
    const bool checks_each = is_first_trial && elements <= LARGE_INPUTS && test_device_is_cpu();
    for (int i = 0; checks_each && row.feed_count > 1 && i < row.feed_count; i++)
        check_batched(row, all & 1U << i, (i + strlen(entry->name)) % 2);
}

static weft_dtype dtype_from(int dtype) {
    while (!op_row_has_dtype(entry->row, (weft_dtype)dtype))
        dtype = dtype % WF_LAST_DTYPE + 1;
    return (weft_dtype)dtype;
}

static void check_in(weft_dtype dtype) {
    const op_problem problem = op_make_problem(entry->row, dtype);
    const op_variant variant = {.inspect = check_plan,
                                .order = is_first_trial ? problem.order > 0 : problem.order,
                                .any_leading = !is_first_trial,
                                .on_cpu = true};
    op_results unused;
    ck_assert_msg(op_run_trial(&problem, &variant, &unused) == WEFT_OK, "%s: %s", entry->name,
                  weft_last_error());
}

/* The first trial knows every length. The second knows no leading one, takes second derivatives,
 * and lets the rows take turns at the types. */
static void check_row(int index) {
    entry = op_row_at((size_t)index);
    if (!test_device_is_cpu() && index % 4 && !getenv("WEFT_TEST_EVERY_ROW")) {
        if (index == 1)
            test_leave_out("Batching three in four rows on this device",
                           "WEFT_TEST_EVERY_ROW is not set");
        return;
    }
    is_first_trial = true;
    check_in(dtype_from(WEFT_F32));
    is_first_trial = false;
    if (test_device_is_cpu())
        check_in(dtype_from(index % WF_LAST_DTYPE + 1));
}

__attribute__((constructor)) static void register_rows(void) {
    op_register_row_tests(__FILE__, check_row);
}
