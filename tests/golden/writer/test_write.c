/* Writes the golden files that are missing, into files/RELEASE for this build's version. It never
 * changes a file that exists. Run `write_golden` after adding a storable op, attribute or trainer.
 *
 * The graphs are rows of the op table. Rows are tried from the smallest up, and one is kept if it
 * uses a word that no golden graph has yet. A word is an op, one of its attributes with a value,
 * one of its optional inputs, or a dtype. The kept rows of a family are joined into one graph. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "exec/plan.h"
#include "golden/golden.h"
#include "support/op_trial.h"

enum { MAX_WORDS = 4096, MAX_CANDIDATES = 32768, MAX_OUTPUTS = 1024 };

/* Rows that need more bytes than this test tiling, and use no word of their own. */
enum { MAX_ROW_BYTES = 40000 };

/* Attributes below this are taken for enums, each of whose values is a word. */
enum { ENUM_LIMIT = 6 };

/* A row in one dtype, with its derivatives up to one order, as a saved graph. */
typedef struct candidate {
    const char *row_name;
    void *bytes;
    size_t size;
    size_t cost;      /* the bytes of the graph, its feeds and its results */
    test_feed *feeds; /* in the order of the graph's inputs */
    bool kept;
} candidate;

static candidate candidates[MAX_CANDIDATES];
static size_t candidate_count;

static const char *release_folder(const char *kind) {
    const char *release =
        golden_text("%s/%d.%d", GOLDEN_FOLDER, WEFT_VERSION_MAJOR, WEFT_VERSION_MINOR);
    const char *folder = golden_text("%s/%s", release, kind);
    (void)mkdir(release, 0777); /* If either cannot be made, the save into it fails. */
    (void)mkdir(folder, 0777);
    return folder;
}

/* ---- Words ---- */

static const char *known_words[MAX_WORDS];
static size_t known_count;

/* Returns whether the word is new. */
static bool learn_word(const char *op, const char *detail, int64_t number) {
    char word[256];
    (void)snprintf(word, sizeof word, "%s %s %lld", op, detail, (long long)number);
    for (size_t i = 0; i < known_count; i++)
        if (strcmp(known_words[i], word) == 0)
            return false;
    ck_assert_uint_lt(known_count, MAX_WORDS);
    known_words[known_count++] = golden_text("%s", word);
    return true;
}

/* 0 for an attribute that is zero or empty, and -1 for any value that is not an enum's. */
static int64_t kind_of_value(const wf_node *node, const weft_attribute *attribute) {
    const void *value = (const char *)node->attributes + attribute->offset;
    if (attribute->type == WEFT_ATTRIBUTE_FLOAT)
        return -(*(const double *)value != 0);
    if (attribute->type == WEFT_ATTRIBUTE_INTS)
        return -(((const weft_ints *)value)->count != 0);
    const int64_t number = *(const int64_t *)value;
    return number >= 0 && number < ENUM_LIMIT ? number : -1;
}

static bool learn_node(const wf_node *node) {
    const weft_op *op = node->op;
    bool is_new = learn_word(op->name, "", 0);
    for (const weft_attribute *field = op->attributes; field && field->name; field++)
        is_new |= learn_word(op->name, field->name, kind_of_value(node, field));
    for (int i = op->min_inputs; op->max_inputs != WEFT_UNLIMITED && i < node->input_count; i++)
        if (node->inputs[i])
            is_new |= learn_word(op->name, "input", i);
    if (node->leaf)
        is_new |= learn_word(op->name, "dtype", wf_dtype_of(node->outputs[0]));
    return is_new;
}

/* Returns whether the saved graph has a new word. */
static bool learn_graph(const void *bytes, size_t size) {
    weft_graph *graph = weft_graph_new();
    ASSERT_BUILT(weft_load_model_from_memory(graph, NULL, bytes, size, NULL));
    bool is_new = false;
    for (size_t i = 0; i < graph->nodes.count; i++)
        is_new |= learn_node(graph->nodes.items[i]);
    weft_graph_free(graph);
    return is_new;
}

/* Forgets every word but those of the golden graphs that exist. */
static void learn_golden_graphs(void) {
    known_count = 0;
    for (const char **path = golden_paths("graphs/*.safetensors"); *path; path++) {
        size_t size;
        const char *bytes = test_read_file(*path, &size);
        learn_graph(bytes, size);
    }
}

/* ---- Candidates ---- */

static size_t bytes_of(const weft_tensor *tensor) {
    return (size_t)wf_count(&tensor->shape) * weft_dtype_size(tensor->dtype);
}

/* Fills the next candidate from a plan of its row, which has been fed. */
static void save_candidate(const weft_graph *graph, weft_plan *plan) {
    (void)graph;
    candidate *row = &candidates[candidate_count];
    weft_value **inputs = test_allocate(plan->port_count, sizeof(weft_value *));
    weft_value **outputs = test_allocate(plan->port_count, sizeof(weft_value *));
    weft_model model = {sizeof model, {inputs, 0}, {outputs, 0}};
    row->feeds = test_allocate(plan->port_count, sizeof *row->feeds);
    for (const wf_port *port = plan->ports; port < plan->ports + plan->port_count; port++) {
        if (port->is_input) {
            weft_tensor *copy = &row->feeds[model.inputs.count].tensor;
            *copy = test_zeros(port->tensor.dtype, port->tensor.shape);
            ASSERT_OK(weft_tensor_copy(*copy, port->tensor));
            inputs[model.inputs.count++] = (weft_value *)port->value;
            row->cost += bytes_of(copy);
        }
        if (port->is_output)
            outputs[model.outputs.count++] = (weft_value *)port->value;
    }
    ASSERT_OK(weft_save_model_to_memory(plan->executor, &model, NULL, 0, &row->size, NULL));
    row->bytes = test_allocate(row->size, 1);
    ASSERT_OK(
        weft_save_model_to_memory(plan->executor, &model, row->bytes, row->size, &row->size, NULL));
    row->cost += row->size;
}

static size_t count_bytes(const op_array *arrays, size_t count) {
    size_t bytes = 0;
    for (const op_array *array = arrays; array < arrays + count; array++)
        bytes += (size_t)array->count * weft_dtype_size(array->dtype);
    return bytes;
}

static void add_candidates(const op_row *entry, weft_dtype dtype) {
    const op_problem problem = op_make_problem(entry->row, dtype);
    const size_t inputs = count_bytes(problem.reference.in, OP_MAX_INPUTS);
    const size_t outputs = count_bytes(problem.reference.out, OP_MAX_OUTPUTS);
    if (inputs + outputs > MAX_ROW_BYTES)
        return;
    for (int order = 0; order <= problem.order; order++) {
        ck_assert_uint_lt(candidate_count, MAX_CANDIDATES);
        /* Results are stored for two modes, and each order adds as many as there are inputs. */
        candidates[candidate_count] =
            (candidate){entry->name, .cost = 2 * (outputs + (size_t)order * inputs)};
        const op_variant variant = {.inspect = save_candidate, .order = order, .any_leading = true};
        op_results unused;
        ASSERT_OK(op_run_trial(&problem, &variant, &unused));
        candidate_count++;
    }
}

static int by_cost(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    return a->cost != b->cost ? (a->cost > b->cost) - (a->cost < b->cost)
                              : strcmp(a->row_name, b->row_name);
}

static void choose_candidates(void) {
    for (size_t i = 0; i < op_row_count(); i++) {
        const op_row *entry = op_row_at(i);
        /* Results in half precision can be checked only loosely, so floats are f32 if they can. */
        const bool has_f32 = op_row_has_dtype(entry->row, WEFT_F32);
        for (weft_dtype dtype = WEFT_F32; dtype <= WEFT_BOOL; dtype++)
            if (op_row_has_dtype(entry->row, dtype) && entry->row->mode != WEFT_INFER_CACHED &&
                (dtype == WEFT_F32 || !has_f32 || !wf_is_float(dtype)))
                add_candidates(entry, dtype);
    }
    qsort(candidates, candidate_count, sizeof *candidates, by_cost);
    learn_golden_graphs();
    for (candidate *row = candidates; row < candidates + candidate_count; row++)
        row->kept = learn_graph(row->bytes, row->size);

    /* A large row that had to be kept often has all the words of a smaller one. */
    learn_golden_graphs();
    for (size_t i = candidate_count; i-- > 0;)
        if (candidates[i].kept)
            candidates[i].kept = learn_graph(candidates[i].bytes, candidates[i].size);
}

/* ---- Writing ---- */

static const char *family_of(const candidate *row) {
    return golden_text("%.*s", (int)strcspn(row->row_name, "/"), row->row_name);
}

typedef struct joined_graph {
    weft_graph *graph;
    weft_executor *executor;
    weft_value *outputs[MAX_OUTPUTS];
    size_t output_count;
    golden_tensors feeds;
} joined_graph;

static void join_row(joined_graph *joined, const candidate *row) {
    const char *scope = golden_text("%s_%zu", strchr(row->row_name, '/') + 1, joined->output_count);
    ASSERT_OK(weft_scope_begin(joined->graph, scope));
    const weft_model *model =
        weft_load_model_from_memory(joined->graph, joined->executor, row->bytes, row->size, NULL);
    ASSERT_BUILT(model);
    ASSERT_OK(weft_scope_end(joined->graph));
    for (size_t i = 0; i < model->inputs.count; i++)
        golden_add(&joined->feeds, golden_text("feed.%s", weft_value_name(model->inputs.items[i])),
                   row->feeds[i].tensor);
    ck_assert_uint_le(joined->output_count + model->outputs.count, MAX_OUTPUTS);
    for (size_t i = 0; i < model->outputs.count; i++)
        joined->outputs[joined->output_count++] = model->outputs.items[i];
}

static const char *unused_graph_path(const char *family) {
    const char *folder = release_folder("graphs");
    const char *path = golden_text("%s/%s.safetensors", folder, family);
    for (int number = 2; access(path, F_OK) == 0; number++)
        path = golden_text("%s/%s_%d.safetensors", folder, family, number);
    return path;
}

/* Writes the kept rows of a family, which are then no longer marked as kept. */
static void write_family(const char *family) {
    joined_graph *joined = test_allocate(1, sizeof *joined);
    joined->graph = weft_graph_new();
    joined->executor = test_executor(joined->graph, NULL);
    for (candidate *row = candidates; row < candidates + candidate_count; row++) {
        if (row->kept && strcmp(family_of(row), family) == 0) {
            join_row(joined, row);
            row->kept = false;
        }
    }
    const char *path = unused_graph_path(family);
    const weft_model model = {sizeof model, .outputs = {joined->outputs, joined->output_count}};
    ASSERT_OK(weft_save_model(joined->executor, &model, path, NULL));
    weft_executor_free(joined->executor);
    weft_graph_free(joined->graph);

    const golden_tensors *results = golden_run_graph(path, &joined->feeds);
    ASSERT_OK(weft_write_tensors(golden_results_path(path), results->items, results->count, NULL));
}

TEST(graphs) {
    choose_candidates();
    for (const candidate *row = candidates; row < candidates + candidate_count; row++)
        if (row->kept)
            write_family(family_of(row));
}

REPEATED_TEST(checkpoints, GOLDEN_TRAINER_COUNT) {
    const golden_trainer *trainer = &golden_trainers[_i];
    if (*golden_paths(golden_text("checkpoints/%s.safetensors", trainer->name)))
        return;
    const char *path =
        golden_text("%s/%s.safetensors", release_folder("checkpoints"), trainer->name);
    const golden_training training = golden_begin_training(trainer);
    golden_train(&training, GOLDEN_EARLIER_STEPS);
    golden_save_checkpoint(&training, path);
    golden_train(&training, GOLDEN_LATER_STEPS);
    golden_save_checkpoint(&training, golden_results_path(path));
    golden_end_training(&training);
}
