/* Turning steps into a routine's instructions. A tensor becomes a matrix whose columns are its last
 * axis. Views need no instruction, since an operand has an offset and strides. */
#include "cpu/simd/gemm.h"
#include "graph/structural.h"
#include "ops/elementwise/chain.h"
#include "ops/fusion.h"
#include "ops/layout/slice.h"
#include "ops/loop/loop.h"
#include "ops/matmul/parts.h"
#include "ops/routine/draft.h"

enum {
    /* Larger weights would leave the second-level cache, and be read again for each block. */
    MOST_WEIGHTS = 1 << 16,
    /* In multiply-adds. */
    LEAST_THREAD_WORK = 1 << 18
};

/* Where the routine keeps a value that one of its steps computes. */
typedef struct home {
    const weft_value *value;
    wf_piece local;
    const weft_tensor *sequence; /* set in place of that for a slice that is read where it lies */
} home;

typedef struct translator {
    wf_draft draft;
    const wf_stretch *stretch;
    int32_t step;
    int home_count;
    home homes[WF_MOST_INSTRUCTIONS];
} translator;

/* ---- Operands ---- */

static const home *home_of(const translator *t, const weft_value *root) {
    for (int i = t->home_count - 1; i >= 0; i--)
        if (t->homes[i].value == root)
            return &t->homes[i];
    return NULL;
}

static void settle(translator *t, const weft_value *value, wf_piece local,
                   const weft_tensor *sequence) {
    if (wf_draft_needs(&t->draft, t->home_count < WF_MOST_INSTRUCTIONS))
        t->homes[t->home_count++] = (home){value, local, sequence};
}

static bool has_known_type(const weft_tensor *tensor) {
    return tensor->dtype == WEFT_F32 || tensor->dtype == WEFT_BOOL;
}

static wf_operand with_strides(translator *t, wf_operand operand, int64_t rows, int64_t columns) {
    operand.row_stride = (int32_t)rows;
    operand.column_stride = (int32_t)columns;
    wf_draft_needs(&t->draft, operand.row_stride == rows && operand.column_stride == columns);
    return operand;
}

/* The value's first element. The caller gives it strides. */
static wf_operand start_of(translator *t, const weft_value *value) {
    const home *found = home_of(t, wf_root_of(value));
    const int64_t offset = value->base ? value->offset : 0;
    wf_draft_needs(&t->draft, has_known_type(&value->tensor));
    if (!found)
        return wf_add_window(&t->draft, &value->tensor, 0, 0);
    if (found->sequence)
        return wf_add_window(&t->draft, found->sequence, offset, found->sequence->strides[0]);
    wf_operand operand = found->local.at;
    operand.offset = (int32_t)offset;
    return operand;
}

/* The elements that have the strides of `layout` from `start` on, broadcast to `shape`. */
static wf_piece as_matrix(translator *t, wf_operand start, const weft_tensor *layout,
                          const weft_shape *shape) {
    weft_tensor spread = {.shape = shape->rank ? *shape : WEFT_SHAPE(1)};
    for (int64_t own = layout->shape.rank - 1, axis = shape->rank - 1; own >= 0; own--, axis--)
        spread.strides[axis] = layout->shape.dims[own] == 1 ? 0 : layout->strides[own];
    const int64_t last = spread.shape.rank - 1, count = wf_count(shape);
    const int64_t columns = spread.shape.dims[last];
    int64_t row_stride = 0;
    if (!wf_draft_needs(&t->draft, count > 0 && count <= INT32_MAX && has_known_type(layout) &&
                                       wf_rows_merge(&spread, &row_stride)))
        return (wf_piece){0};
    return (wf_piece){with_strides(t, start, row_stride, columns == 1 ? 1 : spread.strides[last]),
                      (int32_t)(count / columns), (int32_t)columns};
}

static wf_piece read_as(translator *t, const weft_value *value, const weft_shape *shape) {
    return as_matrix(t, start_of(t, value), &value->tensor, shape);
}

static wf_piece read_whole(translator *t, const weft_value *value) {
    return read_as(t, value, wf_shape_of(value));
}

/* The value's own memory in the program, whether or not the routine keeps it elsewhere. */
static wf_piece tensor_of(translator *t, const weft_value *value) {
    return as_matrix(t, wf_add_window(&t->draft, &value->tensor, 0, 0), &value->tensor,
                     wf_shape_of(value));
}

/* sequence[row], for each trip's row. */
static wf_piece row_of_trip(translator *t, const weft_tensor *sequence) {
    const weft_tensor row = wf_row_of(sequence, 0);
    return as_matrix(t, wf_add_window(&t->draft, sequence, 0, sequence->strides[0]), &row,
                     &row.shape);
}

static wf_piece local_like(translator *t, const weft_value *value) {
    const int64_t columns = wf_rank_of(value) ? wf_length_of(value, -1) : 1;
    wf_draft_needs(&t->draft, has_known_type(&value->tensor));
    return wf_add_local(&t->draft, wf_count(wf_shape_of(value)) / wf_max(columns, 1), columns);
}

/* ---- Elementwise functions and copies ---- */

static const wf_operand no_operand = {.window = WF_NO_OPERAND};

static void use_gate_if_possible(wf_instruction *instruction) {
    const wf_function function = instruction->formula.function;
    const wf_operand second = instruction->operands[WF_B];
    if (function == WF_FN_ADD || function == WF_FN_MUL)
        instruction->kind = WF_PLAIN_GATE;
    else if (function == WF_FN_SIGMOID || function == WF_FN_TANH)
        instruction->kind = function == WF_FN_TANH ? WF_TANH_GATE : WF_SIGMOID_GATE;
    else
        return;
    instruction->operands[WF_B] = function == WF_FN_MUL ? second : no_operand;
    instruction->operands[WF_C] = function == WF_FN_ADD ? second : no_operand;
}

/* The operands have the shape of `like`, and can be read in vectors. */
static wf_piece apply(translator *t, wf_formula formula, const wf_operand *operands,
                      const weft_value *like) {
    const wf_function_row *row = &wf_function_rows[formula.function];
    const wf_piece result = local_like(t, like);
    wf_instruction instruction = {WF_APPLY,
                                  WF_EACH_TRIP,
                                  .rows = result.rows,
                                  .columns = result.columns,
                                  .operands = {result.at},
                                  .formula = formula};
    for (int i = 0; i < WF_MAX_OPERANDS; i++)
        instruction.operands[WF_A + i] = operands[i < row->operands ? i : 0];
    use_gate_if_possible(&instruction);
    wf_draft_needs(&t->draft, row->traits & WF_ON_FLOATS);
    wf_add_instruction(&t->draft, &instruction);
    return result;
}

/* If the link is the only reader of the one before it, and has one other operand, that operand's
 * place among its own. Otherwise -1. */
static int other_operand_of(const wf_chain *chain, int link) {
    const int previous = WF_CHAIN_INPUTS + link - 1, *own = chain->links[link].operands;
    int reads = 0;
    for (int i = link; link > 0 && i < chain->link_count; i++)
        for (int k = 0; k < WF_MAX_OPERANDS; k++)
            reads += chain->links[i].operands[k] == previous;
    if (reads != 1 || (own[0] != previous && own[1] != previous))
        return -1;
    return own[0] == previous;
}

static wf_operand operand_for(translator *t, const weft_value *value, const weft_value *result) {
    return wf_in_vectors(&t->draft, read_as(t, value, wf_shape_of(result)));
}

static void translate_chain(translator *t, const wf_node *node, const wf_chain *chain) {
    const weft_value *output = node->outputs[0];
    wf_operand values[WF_CHAIN_INPUTS + WF_CHAIN_LINKS] = {0};
    for (int i = 0; i < chain->input_count; i++)
        values[i] = operand_for(t, node->inputs[i], output);
    wf_piece result = {0};
    for (int i = 0; i < chain->link_count; i++) {
        const wf_link *link = &chain->links[i];
        wf_operand operands[WF_MAX_OPERANDS];
        for (int k = 0; k < WF_MAX_OPERANDS; k++)
            operands[k] = values[link->operands[k]];
        if (link->formula.function == WF_FN_CAST) /* to bool, it would leave more than 0 and 1 */
            wf_draft_needs(&t->draft, wf_dtype_of(output) == WEFT_F32);
        const int other = other_operand_of(chain, i);
        if (other < 0 || !wf_extend_gate(&t->draft, link->formula.function, operands[other]))
            result = apply(t, link->formula, operands, output);
        values[WF_CHAIN_INPUTS + i] = result.at;
    }
    settle(t, output, result, NULL);
}

static void translate_copy(translator *t, const wf_node *node) {
    const wf_piece from = read_whole(t, node->inputs[0]), to = local_like(t, node->outputs[0]);
    wf_add_copy(&t->draft, WF_EACH_TRIP, to, from.at);
    settle(t, node->outputs[0], to, NULL);
}

static void translate_concat(translator *t, const wf_node *node) {
    const weft_tensor *whole = &node->outputs[0]->tensor;
    const wf_piece local = local_like(t, node->outputs[0]);
    const int64_t rank = whole->shape.rank, axis = (wf_axis_of(node) + rank) % rank;
    wf_operand start = local.at;
    for (int i = 0; i < node->input_count && !t->draft.has_failed; i++) {
        weft_tensor part = *whole;
        part.shape = *wf_shape_of(node->inputs[i]);
        wf_add_copy(&t->draft, WF_EACH_TRIP, as_matrix(t, start, &part, &part.shape),
                    read_whole(t, node->inputs[i]).at);
        start.offset += (int32_t)wf_count_between(&part.shape, axis, rank);
    }
    settle(t, node->outputs[0], local, NULL);
}

/* whole = fill, and then the part is copied to where its slice came from. */
static void translate_slice_backward(translator *t, const wf_node *node) {
    const weft_value *output = node->outputs[0];
    const wf_axis_range taken = wf_range_of_slice_backward(node);
    const wf_piece local = local_like(t, output);
    wf_add_copy(&t->draft, WF_EACH_TRIP, local,
                read_as(t, node->inputs[WF_SLICE_FILL], wf_shape_of(output)).at);
    weft_tensor part = output->tensor;
    wf_operand start = local.at;
    start.offset = (int32_t)(taken.first * part.strides[taken.axis]);
    part.shape.dims[taken.axis] = taken.length;
    part.strides[taken.axis] *= taken.step;
    wf_add_copy(&t->draft, WF_EACH_TRIP, as_matrix(t, start, &part, &part.shape),
                read_whole(t, node->inputs[WF_SLICE_PART]).at);
    settle(t, output, local, NULL);
}

/* ---- Products ---- */

/* Chooses the instruction's kind, and its operand b. */
static void choose_weights(translator *t, const weft_compute_context *step,
                           const wf_product *product, const weft_value *packed,
                           wf_instruction *instruction) {
    const int32_t pair = 2 * t->draft.lanes;
    if (packed) {
        wf_draft_needs(&t->draft, WF_KERNELS(step->cpu, wf_gemm_kernels)->panel_width ==
                                      WF_KERNELS(step->cpu, wf_routine_kernels)->panel_width);
        const wf_piece a = {instruction->operands[WF_A], instruction->rows, instruction->depth};
        if (a.at.column_stride != 1 && a.columns > 1)
            instruction->operands[WF_A] = wf_load(&t->draft, a).at;
        instruction->kind = WF_MULTIPLY_PACKED;
        instruction->operands[WF_B] = start_of(t, packed);
        return;
    }
    wf_piece b = {with_strides(t, start_of(t, step->node->inputs[WF_MATMUL_B]),
                               product->b.row_stride, product->b.column_stride),
                  instruction->depth, instruction->columns};
    const bool has_panels =
        t->draft.is_for_gpu || /* which reads any strides */
        (b.at.column_stride == 1 && (b.at.window == WF_IN_SCRATCH || b.columns % pair == 0));
    const bool suits_dots =
        b.at.row_stride == 1 && product->a.column_stride == 1 && b.rows >= t->draft.lanes;
    if (!has_panels && suits_dots)
        instruction->kind = WF_DOT;
    else if (!has_panels)
        b = wf_load(&t->draft, b);
    instruction->operands[WF_B] = b.at;
}

static wf_operand addend_for(translator *t, const weft_value *addend, const weft_value *result,
                             wf_instruction_kind kind) {
    if (!addend)
        return no_operand;
    return kind == WF_DOT ? read_as(t, addend, wf_shape_of(result)).at
                          : operand_for(t, addend, result);
}

static void translate_product(translator *t, const weft_compute_context *step) {
    const wf_node *node = step->node;
    const weft_value *output = node->outputs[0];
    const wf_product product = wf_product_of(step);
    const wf_product_extras extras = wf_product_extras_of(step);
    if (!wf_draft_needs(&t->draft, product.k > 0 && product.k <= MOST_WEIGHTS / product.n &&
                                       product.m * product.n == wf_count(wf_shape_of(output)) &&
                                       product.m <= INT32_MAX))
        return;
    const bool adds =
        extras.has_function && extras.formula.function == WF_FN_ADD && !extras.product;
    wf_instruction instruction = {WF_MULTIPLY, WF_EACH_TRIP, .rows = (int32_t)product.m,
                                  .columns = (int32_t)product.n, .depth = (int32_t)product.k};
    wf_operand *operands = instruction.operands;
    operands[WF_A] = with_strides(t, start_of(t, node->inputs[WF_MATMUL_A]), product.a.row_stride,
                                  product.a.column_stride);
    choose_weights(t, step, &product, extras.packed, &instruction);
    operands[WF_C] = addend_for(t, node->inputs[WF_MATMUL_BIAS], output, instruction.kind);
    operands[WF_D] = addend_for(t, adds ? extras.operand : NULL, output, instruction.kind);
    wf_piece result = local_like(t, output);
    operands[WF_RESULT] = result.at;
    wf_add_instruction(&t->draft, &instruction);

    if (extras.product)
        settle(t, extras.product, result, NULL);
    if (extras.has_function && !adds) {
        const wf_operand second =
            extras.operand ? operand_for(t, extras.operand, output) : result.at;
        result = apply(t, extras.formula, (wf_operand[]){result.at, second, second}, output);
    }
    settle(t, output, result, NULL);
}

/* ---- The loop's own ops ---- */

/* Views of a slice take it to be dense, so only a dense one is read where it lies. */
static void translate_slice(translator *t, const wf_node *node) {
    const weft_tensor *sequence = &node->inputs[WF_LOOP_VALUE]->tensor,
                      row = wf_row_of(sequence, 0);
    if (wf_is_dense(&row))
        settle(t, node->outputs[0], (wf_piece){0}, sequence);
    else
        settle(t, node->outputs[0], wf_load(&t->draft, row_of_trip(t, sequence)), NULL);
}

static void translate_stack(translator *t, const wf_node *node) {
    wf_add_copy(&t->draft, WF_EACH_TRIP, row_of_trip(t, &node->outputs[0]->tensor),
                read_whole(t, node->inputs[WF_LOOP_VALUE]).at);
}

static void translate_sum(translator *t, const wf_node *node) {
    const weft_value *output = node->outputs[0];
    const wf_piece sum = wf_load(&t->draft, tensor_of(t, output));
    const wf_operand terms[] = {sum.at, operand_for(t, node->inputs[WF_LOOP_VALUE], output),
                                sum.at};
    wf_advance_carry(&t->draft, sum,
                     node->body->most_trips == 1
                         ? read_whole(t, node->inputs[WF_LOOP_VALUE]).at
                         : apply(t, (wf_formula){.function = WF_FN_ADD}, terms, output).at);
    wf_add_copy(&t->draft, WF_AFTER_TRIPS, tensor_of(t, output), sum.at);
}

static void load_carries(translator *t, const wf_node *end) {
    for (int i = WF_END_CARRIES; i < end->input_count && !t->draft.has_failed; i += 2)
        settle(t, end->inputs[i], wf_load(&t->draft, tensor_of(t, end->inputs[i])), NULL);
}

static void translate_end(translator *t, const wf_node *end) {
    for (int i = WF_END_CARRIES; i < end->input_count && !t->draft.has_failed; i += 2) {
        const weft_value *carry = end->inputs[i], *next = end->inputs[i + 1];
        if (next == carry)
            continue;
        const wf_piece local = home_of(t, carry)->local;
        wf_advance_carry(&t->draft, local, read_whole(t, next).at);
        wf_add_copy(&t->draft, WF_AFTER_TRIPS, tensor_of(t, carry), local.at);
    }
}

static void translate_loop_node(translator *t, const wf_node *node) {
    if (!wf_draft_needs(&t->draft, node->body == t->stretch->body))
        return;
    if (node->op == &wf_loop_slice_op)
        translate_slice(t, node);
    else if (node->op == &wf_loop_stacked_op)
        translate_stack(t, node);
    else if (node->op == &wf_loop_sum_op)
        translate_sum(t, node);
    else if (wf_draft_needs(&t->draft, node->op == &wf_loop_end_op))
        translate_end(t, node);
}

/* ---- Stretches ---- */

static void translate_step(translator *t, const weft_compute_context *step) {
    static const wf_chain sum = {2, 1, {{{.function = WF_FN_ADD}, {0, 1}}}};
    const wf_node *node = step->node;
    if (wf_loop_role_of(node) != WF_NO_LOOP_ROLE) {
        translate_loop_node(t, node);
    } else if (node->op == &wf_matmul_op || node->op == &wf_fused_matmul_op) {
        translate_product(t, step);
    } else if (node->op == &wf_elementwise_chain_op || wf_is_elementwise(node)) {
        const wf_chain chain = wf_chain_of(node);
        translate_chain(t, node, &chain);
    } else if (node->op == &wf_accumulate_op) {
        translate_chain(t, node, &sum);
    } else if (node->op == &wf_concat_op) {
        translate_concat(t, node);
    } else if (node->op == &wf_slice_backward_op) {
        translate_slice_backward(t, node);
    } else if (wf_draft_needs(&t->draft, node->op == &wf_copy_op)) {
        translate_copy(t, node);
    }
}

/* Fills the stacks of the values that have been given homes from `first_home` on. Stores past the
 * cache are then spread over the trip, and a carry is free sooner for its next value. */
static void stack_new_values(translator *t, int first_home) {
    const int end = t->home_count;
    for (int32_t step = t->step; step < t->stretch->end && !t->draft.has_failed; step++) {
        const wf_node *node = t->stretch->steps[step]->node;
        if (!node || node->op != &wf_loop_stacked_op)
            continue;
        for (int i = first_home; i < end; i++)
            if (t->homes[i].value == wf_root_of(node->inputs[WF_LOOP_VALUE]))
                translate_loop_node(t, node);
    }
}

static void translate_trip(translator *t) {
    load_carries(t, t->stretch->body->end);
    stack_new_values(t, 0);
    for (; t->step < t->stretch->end && !t->draft.has_failed; t->step++) {
        const wf_node *node = t->stretch->steps[t->step]->node;
        if (!wf_draft_needs(&t->draft, node) ||
            (node->op == &wf_loop_stacked_op &&
             home_of(t, wf_root_of(node->inputs[WF_LOOP_VALUE]))))
            continue;
        const int first_home = t->home_count;
        translate_step(t, t->stretch->steps[t->step]);
        stack_new_values(t, first_home);
    }
}

/* Adds the step, or leaves everything as it was and returns false. */
static bool try_lone_step(translator *t, const weft_compute_context *step) {
    if (!step->node || !step->outputs[0] || wf_loop_role_of(step->node) != WF_NO_LOOP_ROLE ||
        wf_count(&step->outputs[0]->shape) > WF_MOST_LONE_ELEMENTS)
        return false;
    const wf_draft_size before = t->draft.size;
    const int homes_before = t->home_count;
    translate_step(t, step);
    if (!t->draft.has_failed)
        return true;
    t->draft.has_failed = false;
    t->draft.size = before;
    t->home_count = homes_before;
    return false;
}

/* Takes steps while it can, and then stores what later ones read. */
static void translate_lone_steps(translator *t) {
    const wf_stretch *stretch = t->stretch;
    const int64_t end = wf_min(stretch->end, (int64_t)stretch->begin + WF_MOST_LONE_STEPS);
    while (t->step < end && try_lone_step(t, stretch->steps[t->step]))
        t->step++;
    wf_draft_needs(&t->draft, t->step - stretch->begin > 1);
    for (const home *h = t->homes; h < t->homes + t->home_count; h++)
        if (stretch->last_reader[h->value->id] >= t->step)
            wf_add_copy(&t->draft, WF_AFTER_TRIPS, tensor_of(t, h->value), h->local.at);
}

static weft_status make(weft_graph *graph, wf_stretch *stretch, const wf_routine **routine) {
    translator t; /* its arrays are too large to clear for every step */
    wf_start_draft(&t.draft, stretch->cpu);
    t.stretch = stretch;
    t.step = stretch->begin;
    t.home_count = 0;
    if (stretch->body)
        translate_trip(&t);
    else
        translate_lone_steps(&t);
    stretch->end = t.step;
    return wf_finish_draft(&t.draft, stretch->body != NULL, &graph->region, routine);
}

/* ---- Running ---- */

typedef struct job {
    const wf_routine *routine;
    const wf_trips *trips;
} job;

static void run_blocks(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const job *work = argument;
    const int64_t rows = work->routine->block_rows;
    for (int64_t first = begin * rows; first < end * rows; first += rows)
        WF_KERNELS(worker, wf_routine_kernels)
            ->run_block(work->routine, work->trips, first,
                        wf_min(rows, work->routine->rows - first), (float *)worker->scratch);
}

static int64_t run(const wf_routine *routine, const wf_cpu *cpu, const wf_trips *left) {
    wf_trips trips = *left;
    trips.count = wf_min(left->count, routine->trips_at_once);
    if (routine->block_rows)
        wf_parallel_for(cpu, wf_divide_up(routine->rows, routine->block_rows),
                        wf_divide_up(LEAST_THREAD_WORK, routine->block_work * trips.count),
                        run_blocks, &(job){routine, &trips});
    else
        WF_KERNELS(cpu, wf_routine_kernels)
            ->run_block(routine, &trips, 0, 0, (float *)cpu->scratch);
    return trips.count;
}

const wf_routine_functions wf_cpu_routines = {make, run};
