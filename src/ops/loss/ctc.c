/* The CTC loss: its two ops, and the builder that reduces their result. */
#include <inttypes.h>

#include <weft/reduce.h>

#include "base/options.h"
#include "graph/autodiff/tangent.h"
#include "ops/batching.h"
#include "ops/layout/layout.h"
#include "ops/loss/cpu.h"
#include "ops/registry.h"
#include "ops/widened.h"

/* ---- Shapes ---- */

/* Checks an optional input of i32 or i64, and takes the batch's length from it if that is not yet
 * known. */
static weft_status check_integers(const char *what, const weft_value *value, int64_t rank,
                                  int64_t *batch) {
    if (!value)
        return WEFT_OK;
    if (wf_dtype_of(value) != WEFT_I32 && wf_dtype_of(value) != WEFT_I64)
        return wf_fail(WEFT_ERROR_DTYPE, "the %s must be i32 or i64, not %s", what,
                       weft_dtype_name(wf_dtype_of(value)));
    const weft_shape expected = {rank, {*batch, rank > 1 ? WEFT_ANY : 0}};
    if (!wf_shapes_match(wf_shape_of(value), &expected))
        return wf_fail(WEFT_ERROR_SHAPE,
                       "the %s must be %s, which is %s, not %s. The batch is axis 1 of the "
                       "log-probabilities, [time, batch, classes]",
                       what, rank > 1 ? "[batch, labels]" : "[batch]", WF_SHAPE_TEXT(&expected),
                       WF_SHAPE_TEXT(wf_shape_of(value)));
    if (*batch == WEFT_ANY)
        *batch = wf_length_of(value, 0);
    return WEFT_OK;
}

static weft_status check_scores(const weft_value *scores, int64_t blank) {
    if (wf_dtype_of(scores) != WEFT_F32 && wf_dtype_of(scores) != WEFT_F64)
        return wf_fail(WEFT_ERROR_DTYPE, "the log-probabilities cannot be %s",
                       weft_dtype_name(wf_dtype_of(scores)));
    if (wf_rank_of(scores) != 3)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "the log-probabilities must be [time, batch, classes], not %s",
                       WF_SHAPE_TEXT(wf_shape_of(scores)));
    const int64_t classes = wf_length_of(scores, 2);
    if (blank < 0 || (classes != WEFT_ANY && blank >= classes))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the blank %" PRId64 " is no class of %s", blank,
                       WF_SHAPE_TEXT(wf_shape_of(scores)));
    return WEFT_OK;
}

static weft_status infer(weft_infer_context *context) {
    weft_value *const *in = context->inputs;
    const weft_value *scores = in[WF_CTC_SCORES];
    WF_TRY(check_scores(scores, ((const wf_ctc_attributes *)context->attributes)->blank));
    int64_t batch = wf_length_of(scores, 1);
    WF_TRY(check_integers("targets", in[WF_CTC_TARGETS], 2, &batch));
    WF_TRY(check_integers("input lengths", in[WF_CTC_INPUT_LENGTHS], 1, &batch));
    WF_TRY(check_integers("target lengths", in[WF_CTC_TARGET_LENGTHS], 1, &batch));
    if (!wf_is_ctc_backward(context->node))
        return weft_infer_output(context, 0, wf_dtype_of(scores), WEFT_SHAPE(batch));
    WF_TRY(wf_check_operand("the loss's gradient", in[WF_CTC_UPSTREAM], wf_dtype_of(scores),
                            WEFT_SHAPE(batch)));
    return weft_infer_output(context, 0, wf_dtype_of(scores), *wf_shape_of(scores));
}

/* ---- Sharing the batch among threads ---- */

/* The workspace has room for a few sequences at once, not for the whole batch. Part i serves the
 * sequences i, i + parts and so on. A thread that takes several parts uses the first one's memory.
 */
enum { MOST_PARTS = 16, STATES_PER_THREAD = 4096 };

static int64_t parts_of(const wf_node *node) {
    return wf_min(wf_length_of(node->inputs[WF_CTC_SCORES], 1), MOST_PARTS);
}

static size_t workspace_for(const wf_node *node, int64_t parts) {
    const int64_t kept_frames =
        wf_is_ctc_backward(node) ? wf_length_of(node->inputs[WF_CTC_SCORES], 0) : 0;
    return wf_ctc_bytes(parts, kept_frames + 3,
                        4 * wf_ctc_stride(wf_length_of(node->inputs[WF_CTC_TARGETS], 1)));
}

static wf_cpu_memory cpu_memory(const wf_node *node) {
    return (wf_cpu_memory){.workspace_bytes = workspace_for(node, parts_of(node))};
}

static void compute_parts(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const weft_compute_context *context = argument;
    const wf_ctc ctc = wf_describe_ctc(context);
    void *workspace = (char *)context->workspace + workspace_for(context->node, begin);
    for (int64_t part = begin; part < end; part++)
        for (int64_t sequence = part; sequence < ctc.batch; sequence += parts_of(context->node))
            WF_F64_KERNELS(worker, wf_ctc_kernels)->compute_sequence(&ctc, sequence, workspace);
}

static weft_status compute(weft_compute_context *context) {
    const wf_ctc ctc = wf_describe_ctc(context);
    for (int64_t sequence = 0; sequence < ctc.batch; sequence++) {
        const wf_fault bad = wf_check_ctc_sequence(&ctc, sequence);
        if (bad.kind != WF_NO_FAULT)
            return wf_report_fault(context, (wf_fault_kind)bad.kind, bad.position, bad.value,
                                   bad.limit);
    }
    const int64_t grain = STATES_PER_THREAD / (ctc.frames + 1) / (2 * ctc.labels + 1);
    wf_parallel_for(context->cpu, parts_of(context->node), grain, compute_parts, context);
    return WEFT_OK;
}

/* ---- The ops ---- */

static weft_status refuse_gradient(weft_gradient_context *context) {
    (void)context;
    return wf_fail(WEFT_ERROR_UNSUPPORTED, "ctc_loss has no second derivative");
}

static const weft_op ctc_backward_op;

static weft_value *backward(weft_graph *g, weft_value *const *in, const void *attributes,
                            weft_value *upstream) {
    const weft_values inputs =
        WEFT_VALUES(in[WF_CTC_SCORES], in[WF_CTC_TARGETS], in[WF_CTC_INPUT_LENGTHS],
                    in[WF_CTC_TARGET_LENGTHS], upstream);
    return wf_apply(g, &ctc_backward_op, inputs, attributes, NULL);
}

static weft_status gradient(weft_gradient_context *context) {
    return wf_pass_back(context, backward(context->graph, context->inputs, context->attributes,
                                          context->upstream[0]));
}

/* Each loss depends on its own sequence alone, so one backward pass gives the slopes of all. */
static weft_status tangent(weft_tangent_context *context) {
    weft_graph *g = context->graph;
    weft_value *ones = weft_add_scalar(g, weft_zeros_like(g, context->outputs[0]), 1);
    weft_value *slopes = backward(g, context->inputs, context->attributes, ones);
    context->tangents[0] =
        weft_sum(g, weft_mul(g, slopes, context->incoming[WF_CTC_SCORES]), WEFT_AXES(0, 2));
    return WEFT_OK;
}

#define CTC_OP(op_name, inputs, op_gradient, op_tangent)                                           \
    {                                                                                              \
        .name = (op_name), .min_inputs = 2, .max_inputs = (inputs), .output_count = 1,             \
        .flags = WF_OP_STORED,                                                                     \
        .attributes = WF_ATTRIBUTES(wf_ctc_attributes, blank, zero_infinity),                      \
        .infer_shape = infer, .gradient = (op_gradient), .tangent = (op_tangent),                  \
        .batch = wf_vmap_ctc, .compute = compute,                                                  \
        .internals = WF_INTERNALS(.cpu_memory = cpu_memory),                                       \
    }

static const weft_op ctc_op = CTC_OP("ctc_loss", WF_CTC_UPSTREAM, gradient, tangent);
static const weft_op ctc_backward_op =
    CTC_OP("ctc_loss_backward", WF_CTC_UPSTREAM + 1, refuse_gradient, NULL);

const weft_op *const wf_ctc_ops[] = {&ctc_op, &ctc_backward_op, NULL};

/* ---- The builder ---- */

static weft_value *per_label(weft_graph *g, weft_value *losses, weft_value *targets,
                             weft_value *target_lengths) {
    const weft_dtype dtype = weft_value_dtype(losses);
    weft_value *lengths = target_lengths ? weft_cast(g, target_lengths, dtype)
                                         : weft_count(g, targets, dtype, WEFT_AXES(1));
    return weft_div(g, losses, weft_maximum(g, lengths, weft_scalar(g, dtype, 1)));
}

weft_value *weft_ctc_loss(weft_graph *g, weft_value *log_probabilities, weft_value *targets,
                          weft_value *input_lengths, weft_value *target_lengths,
                          const weft_ctc_loss_options *given) {
    weft_ctc_loss_options options = WEFT_CTC_LOSS_DEFAULTS;
    if (!wf_graph_accepts(g, log_probabilities, "the log-probabilities of ctc_loss") ||
        !wf_graph_accepts(g, targets, "the targets of ctc_loss"))
        return NULL;
    if (WF_READ_OPTIONS(&options, given) || wf_check_reduction(options.reduction))
        return wf_builder_failed(g, "ctc_loss");
    weft_value *scores = wf_widened(g, log_probabilities);
    weft_value *losses =
        wf_apply(g, &ctc_op, WEFT_VALUES(scores, targets, input_lengths, target_lengths),
                 &(wf_ctc_attributes){options.blank, options.zero_infinity != 0}, NULL);
    if (options.reduction == WEFT_LOSS_MEAN)
        losses = per_label(g, losses, targets, target_lengths);
    return wf_reduce_losses(g, losses, options.reduction);
}
