/* The rules for products, norms, attention, losses and Fourier transforms. forms.c explains the
 * notation. */
#include "onnx/export/exporter.h"
#include "ops/attention/attention.h"
#include "ops/integer_product/integer_product.h"
#include "ops/loss/loss.h"
#include "ops/matmul/matmul.h"
#include "ops/norm/parts.h"
#include "ops/signal/fft.h"

static int rank_of(const wf_exporter *e, int input) {
    return (int)wf_rank_of(e->node->inputs[input]);
}

void wf_swap_draft_axes(wf_exporter *e, char slot, int rank, int first, int second) {
    int64_t order[WEFT_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        order[axis] = axis == first ? second : axis == second ? first : axis;
    wf_form(e, "%c=Transpose<perm=[%s]>(%c)", slot, wf_list(e, order, rank), slot);
}

/* ---- Products ---- */

static wf_draft_value *matmul(wf_exporter *e, const char *form) {
    const int64_t kind = wf_form_of(e->node->attributes);
    const bool turns_a = kind == WF_A_TRANSPOSED_B || kind == WF_OUTER_SUM;
    const bool turns_b = kind == WF_A_B_TRANSPOSED;
    int a_rank = rank_of(e, 0), b_rank = rank_of(e, 1);
    if (kind == WF_OUTER_SUM) {
        wf_form(e, "a=Flatten<axis=%d>(a); b=Flatten<axis=%d>(b)", a_rank - 1, b_rank - 1);
        a_rank = b_rank = 2;
    }
    if (a_rank == 2 && b_rank == 2 && wf_is_float(e->dtype))
        return wf_form(e, "Gemm<transA=%d, transB=%d>(a, b, c)", turns_a, turns_b);
    if (turns_a)
        wf_swap_draft_axes(e, 'a', a_rank, a_rank - 2, a_rank - 1);
    if (turns_b)
        wf_swap_draft_axes(e, 'b', b_rank, b_rank - 2, b_rank - 1);
    return wf_form(e, "%s %s", form, WF_SLOT(e, 'c') ? "Add(y, c)" : "");
}

/* ONNX Runtime has the op only for an a with one zero point, and for a b that is signed if a is. It
 * leaves sums of no terms unset. */
static wf_draft_value *integer_matmul(wf_exporter *e, const char *form) {
    weft_value *const *in = e->node->inputs;
    const bool is_usual =
        wf_length_of(in[WF_INTEGER_A], -1) != 0 && rank_of(e, WF_INTEGER_A_ZERO) == 0 &&
        (rank_of(e, WF_INTEGER_B_ZERO) == 0 ||
         (rank_of(e, WF_INTEGER_B_ZERO) == 1 && rank_of(e, WF_INTEGER_B) == 2)) &&
        (wf_dtype_of(in[WF_INTEGER_A]) == WEFT_U8 || wf_dtype_of(in[WF_INTEGER_B]) == WEFT_I8);
    if (!is_usual)
        return wf_translate_parts(e, e->node->op->decompose);
    wf_draft_value *sums = wf_form(e, "%s", form);
    if (sums)
        sums->dtype = WEFT_I32;
    return sums;
}

/* The statistics only need their type and shape here: see attention(). */
static weft_status decompose_attention(weft_rewrite_context *context) {
    const weft_value *statistics = context->node->outputs[1];
    if (statistics)
        context->outputs[1] = wf_stand_in(context->graph, statistics, *wf_shape_of(statistics));
    return wf_decompose_attention(context);
}

/* ONNX's op takes [batch, heads, sequence, width], and a mask with a row for every query. */
static wf_draft_value *attend(wf_exporter *e, const char *form) {
    weft_value *const *inputs = e->node->inputs;
    const bool has_sizes = wf_length_of(inputs[0], -2) > 0 && wf_length_of(inputs[1], -2) > 0 &&
                           wf_length_of(inputs[0], -1) > 0 && wf_length_of(inputs[1], -3) != 0;
    if (rank_of(e, 0) != 4 || !has_sizes || e->dtype == WEFT_F64 || inputs[WF_ATTENTION_POSITION] ||
        wf_real_attribute(e, "scale") < 0 || e->opset < WF_USUAL_OPSET)
        return wf_translate_parts(e, decompose_attention);
    if (WF_SLOT(e, 'd'))
        wf_form(e, "d=Expand(%s, Concat<axis=0>([1, 1], @a{1}, @b{1}))",
                wf_dtype_of(inputs[WF_ATTENTION_MASK]) == WEFT_BOOL ? "d" : "d:t");
    for (const char *slot = "abc"; *slot; slot++)
        wf_swap_draft_axes(e, *slot, 4, 1, 2);
    wf_form(e, "y=Attention<is_causal=%d %s>(a, b, c, d)", wf_integer_attribute(e, "causal") != 0,
            wf_real_attribute(e, "scale") != 0 ? "scale=$scale" : "");
    return wf_form(e, "%s", form);
}

/* The statistics are zeros. The backward op is decomposed and does not read them, but a loop may
 * still stack them for it. */
static wf_draft_value *attention(wf_exporter *e, const char *form) {
    wf_draft_value *statistics =
        wf_form(e, "Expand(0, Concat<axis=0>(@a{0,%d}, @a{-2}, @a{-3}, [2]))", rank_of(e, 0) - 3);
    wf_draft_value *y = attend(e, form);
    e->outputs[1] = statistics;
    return y;
}

/* Its decomposition slices by the number of pairs. */
static wf_draft_value *rotate_pairs(wf_exporter *e, const char *form) {
    return wf_length_of(e->node->inputs[WF_ROTATE_COSINES], -1) == WEFT_ANY
               ? wf_refuse_export(e, form)
               : wf_translate_parts(e, e->node->op->decompose);
}

/* ---- Norms ---- */

/* Sets j, k, l, m and n to the five lengths of the norm's view of the image in a slot: its samples,
 * outer positions, groups, channels in a group and inner positions. */
static void measure(wf_exporter *e, int input) {
    const wf_norm_attributes *a = e->node->attributes;
    const bool has_channels = wf_norm_has_channels(a);
    const int rank = rank_of(e, input), last = rank - (has_channels ? 1 : (int)a->axes);
    const int begin = has_channels && !a->channels_last ? 1 : last;
    const int samples = a->kind == WEFT_BATCH_NORM ? 0 : has_channels ? 1 : begin;
    const int bounds[] = {0, samples, begin, has_channels ? begin + 1 : rank, rank};
    for (int i = 0; i < 4; i++) {
        const int64_t count =
            wf_count_between(wf_shape_of(e->node->inputs[input]), bounds[i], bounds[i + 1]);
        if (count == WEFT_ANY)
            wf_form(e, "%c=ReduceProd(@%c{%d,%d})", "jkmn"[i], 'a' + input, bounds[i],
                    bounds[i + 1]);
        else
            wf_form(e, "%c=[%lld]", "jkmn"[i], (long long)count);
    }
    wf_form(e, "%s",
            a->kind == WEFT_GROUP_NORM ? "l=[$groups]; m=Div(m, l)"
            : has_channels             ? "l=m; m=[1]"
                                       : "l=[1]");
}

#define PER_ELEMENT "Concat<axis=0>(j, k, l, m, n)"
#define PER_CHANNEL "Concat<axis=0>([1, 1], l, m, [1])"
#define PER_SET "Concat<axis=0>(j, [1], l, [1, 1])"

static wf_draft_value *norm_view(wf_exporter *e, const char *form) {
    static const char *const shapes[] = {
        [WF_PER_ELEMENT] = PER_ELEMENT, [WF_PER_CHANNEL] = PER_CHANNEL, [WF_PER_SET] = PER_SET};
    measure(e, 1);
    return wf_form(e, "s=%s; %s", shapes[wf_integer_attribute(e, "extent")], form);
}

static bool is_fixed(const wf_exporter *e) {
    return wf_norm_statistics_are_fixed(wf_integer_attribute(e, "fixed"), WEFT_INFER);
}

static wf_draft_value *norm_gate(wf_exporter *e, const char *form) {
    return wf_form(e, "%s", is_fixed(e) ? form : "a");
}

/* Weft's statistics for the input a, from the mean u and the variance v of each set or channel. */
static wf_draft_value *stack_statistics(wf_exporter *e) {
    const wf_norm_attributes *a = e->node->attributes;
    if (a->kind == WEFT_RMS_NORM)
        wf_form(e, "u=0");
    if (wf_norm_has_channels(a))
        wf_form(e, "s=%s", a->kind == WEFT_BATCH_NORM ? "l" : "Concat<axis=0>(j, l)");
    else
        wf_form(e, "s=@a{0,%d}", rank_of(e, 0) - (int)a->axes);
    return wf_form(e, "t=Concat<axis=0>([1], j, l); w=Concat<axis=0>([1, -1], l);"
                      "u=Expand(Reshape(u, w), t); v=Expand(Reshape(v, w), t);"
                      "t=Concat<axis=0>(u, Expand(0, t), Reciprocal(Sqrt(Add(v, $epsilon))), v);"
                      "Reshape<allowzero=1>(t, Concat<axis=0>([4], s))");
}

static wf_draft_value *norm_statistics(wf_exporter *e, const char *form) {
    measure(e, 0);
    wf_form(e, "%s", form);
    return stack_statistics(e);
}

/* Sets d to the statistics, unless the node is given them. */
static void find_statistics(wf_exporter *e) {
    if (WF_SLOT(e, 'd'))
        return;
    if (!is_fixed(e))
        wf_form(e, "u=%s; v=Sub(x, u); v=ReduceMean(Mul(v, v), [1, 3, 4])",
                wf_integer_attribute(e, "kind") == WEFT_RMS_NORM ? "0"
                                                                 : "ReduceMean(x, [1, 3, 4])");
    else if (WF_SLOT(e, 'f'))
        wf_form(e, "u=f:t; v=g:t");
    else
        WF_SLOT(e, 'u') = WF_SLOT(e, 'v') = wf_refuse_export(e, "statistics that a run has saved");
    e->outputs[WF_NORM_MEASURED] = WF_SLOT(e, 'd') = stack_statistics(e);
}

static void normalise_by_statistics(wf_exporter *e) {
    wf_form(e,
            "s=" PER_SET "; t=" PER_CHANNEL ";"
            "y=Sub(x, Reshape<allowzero=1>(Gather(d, #0), s));"
            "y=Sub(y, Reshape<allowzero=1>(Gather(d, #1), s));"
            "y=Mul(y, Reshape<allowzero=1>(Gather(d, #2), s));"
            "%s %s y=Reshape<allowzero=1>(y, @a)",
            WF_SLOT(e, 'b') ? "y=Mul(y, Reshape(b, t));" : "",
            WF_SLOT(e, 'c') ? "y=Add(y, Reshape(c, t));" : "");
}

/* Sets y with ONNX's own op, and returns false if none fits. Those work in f32. */
static bool normalise_as_onnx(wf_exporter *e) {
    const wf_norm_attributes *a = e->node->attributes;
    const int rank = rank_of(e, 0), first = rank - (int)a->axes;
    const bool has_running = is_fixed(e) && e->node->inputs[WF_NORM_RUNNING_MEAN];
    if (e->node->inputs[WF_NORM_STATISTICS] || e->dtype == WEFT_F64 || is_fixed(e) != has_running)
        return false;
    if (a->kind == WEFT_RMS_NORM && e->opset < WF_USUAL_OPSET)
        return false;
    if (!wf_norm_has_channels(a)) {
        if (!WF_SLOT(e, 'b'))
            wf_form(e, "b=Expand(1, @a{%d,%d})", first, rank);
        if (a->kind == WEFT_LAYER_NORM)
            return wf_form(e, "y=LayerNormalization<axis=%d, epsilon=$epsilon>(a, b, c)", first);
        return wf_form(e, "y=RMSNormalization<axis=%d, epsilon=$epsilon>(a, b); %s", first,
                       WF_SLOT(e, 'c') ? "y=Add(y, c)" : "");
    }
    if (!has_running && (a->kind == WEFT_BATCH_NORM || rank < 3))
        return false;
    wf_form(e, "s=Mul(l, m); y=a; %s %s", WF_SLOT(e, 'b') ? "" : "b=Expand(1, s);",
            WF_SLOT(e, 'c') ? "" : "c=Expand(0, s)");
    const bool turns = a->channels_last && rank > 2;
    int64_t there[WEFT_MAX_RANK] = {0}, back[WEFT_MAX_RANK] = {0};
    for (int axis = 1; axis < rank; axis++) {
        there[axis] = axis == 1 ? rank - 1 : axis - 1;
        back[there[axis]] = axis;
    }
    if (turns)
        wf_form(e, "y=Transpose<perm=[%s]>(y)", wf_list(e, there, rank));
    wf_form(e, "%s",
            has_running ? "y=BatchNormalization<epsilon=$epsilon>(y, b, c, f:t, g:t)"
            : a->kind == WEFT_GROUP_NORM
                ? "y=GroupNormalization<epsilon=$epsilon, num_groups=$groups>(y, b, c)"
                : "y=InstanceNormalization<epsilon=$epsilon>(y, b, c)");
    if (turns)
        wf_form(e, "y=Transpose<perm=[%s]>(y)", wf_list(e, back, rank));
    return true;
}

static wf_draft_value *norm(wf_exporter *e, const char *form) {
    const wf_draft_value *x = WF_SLOT(e, 'a');
    wf_draft_value *sum = WF_SLOT(e, 'e') ? wf_form(e, "a=Add(a, e)") : NULL;
    if (sum) {
        sum->has_shape = true;
        sum->shape = x->shape;
    }
    e->outputs[WF_NORM_SUM] = sum;
    measure(e, 0);
    wf_form(e, "%s", form);
    find_statistics(e);
    if (!normalise_as_onnx(e))
        normalise_by_statistics(e);
    return wf_form(e, wf_integer_attribute(e, "rectified") ? "Relu(y)" : "y");
}

/* ---- Losses: ops/loss/loss.h has the formula ---- */

/* Sets w to what each log-probability is multiplied by, and s to the reduction's factor. */
static void find_loss_factors(wf_exporter *e) {
    static const int64_t ones[WEFT_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
    const wf_class_loss_attributes *a = e->node->attributes;
    wf_form(e,
            "n=Squeeze(@a{$class_axis}); s=[-1, %s]; l=Unsqueeze(b:l, [$class_axis]);"
            "k=%s; k=Mul(k, Not(Equal(l, #$ignore_index)):t);"
            "h=Mul(k, Equal(l, Reshape(Range(#0, n, #1), s)):t); w=h",
            wf_list(e, ones, rank_of(e, 0) - a->class_axis - 1),
            WF_SLOT(e, 'c') ? "Reshape(c, s)" : "1");
    if (a->label_smoothing != 0)
        wf_form(e, "w=Add(Mul(h, Sub(1, $label_smoothing)), Mul(k, Div($label_smoothing, n:t)))");
    wf_form(e, "%s",
            a->reduction == WEFT_LOSS_MEAN
                ? "t=ReduceSum<keepdims=0>(h); s=Where(Equal(t, 0), 0, Div(-1, t))"
                : "s=-1");
}

static wf_draft_value *nll_loss(wf_exporter *e, const char *form) {
    find_loss_factors(e);
    return wf_form(e, "%s Mul(s, ReduceSum<keepdims=0>(y %s))", form,
                   wf_integer_attribute(e, "reduction") == WEFT_LOSS_NONE ? "[$class_axis]" : "");
}

static wf_draft_value *nll_loss_backward(wf_exporter *e, const char *form) {
    find_loss_factors(e);
    if (wf_integer_attribute(e, "reduction") == WEFT_LOSS_NONE)
        wf_form(e, "d=Unsqueeze(d, [$class_axis])");
    return wf_form(e, "%s", form);
}

/* ---- Fourier transforms ---- */

/* With n samples, w is 2 for the bins that stand for their mirror images too, and otherwise 1. A
 * real result is the real part of the inverse transform of the bins, with zeros after them. */
static wf_draft_value *fft(wf_exporter *e, const char *form) {
    const int64_t kind = wf_integer_attribute(e, "kind");
    const bool transposed = wf_integer_attribute(e, "transposed");
    if (kind == WF_FFT || kind == WF_IFFT)
        return wf_form(e, "n=@a{-2}:t; y=Squeeze(DFT<inverse=%d>(Unsqueeze(a, [0])), [0]); %s",
                       (kind == WF_IFFT) != transposed,
                       !transposed      ? "y"
                       : kind == WF_FFT ? "Mul(y, n)"
                                        : "Div(y, n)");
    if ((kind == WF_RFFT) != transposed)
        return wf_form(e, "n=@a{-1}; %s y=Squeeze(DFT<onesided=1>(Unsqueeze(a, [0, -1])), [0]); %s",
                       form, transposed ? "Mul(y, Div(w, n:t))" : "y");
    return wf_form(e,
                   "n=%s; %s y=Unsqueeze(Mul(a, %s), [0]);"
                   "Squeeze(Gather<axis=-1>(DFT<inverse=1>(y, Squeeze(n)), #0), [0])",
                   WF_SLOT(e, 'b') ? "@b{-1}" : "Mul(Sub(@a{-2}, #1), #2)", form,
                   transposed ? "n:t" : "w");
}

/* ---- Quantisation ---- */

/* ONNX's ops take no f64, and no zero point for i32. */
static wf_draft_value *quantization(wf_exporter *e, const char *form) {
    const wf_node *node = e->node;
    const bool has_wide_zero = wf_dtype_of(node->inputs[0]) == WEFT_I32 && WF_SLOT(e, 'c');
    if (e->dtype == WEFT_F64 || has_wide_zero)
        return wf_translate_parts(e, node->op->decompose);
    wf_draft_value *y = wf_form(e, "%s<axis=$axis>(a, b%s)", form, WF_SLOT(e, 'c') ? ", c" : "");
    if (y)
        y->dtype = wf_is_float(wf_dtype_of(node->outputs[0])) ? e->dtype : WF_SLOT(e, 'c')->dtype;
    return y;
}

/* clang-format off */
const wf_export_rule wf_layer_export_rules[] = {
    {"matmul", "y=MatMul(a, b);", matmul, 7},
    {"integer_matmul", "MatMulInteger(a, b, c, d)", integer_matmul, 0},
    {"attention", "Transpose<perm=[0, 2, 1, 3]>(y)", attention, 7},
    {"rotate_pairs", "a dynamic number of pairs", rotate_pairs, 0},
    {"norm", "x=Reshape<allowzero=1>(a," PER_ELEMENT ")", norm, 0x1f},
    {"norm_statistics", "u=b:t; v=c:t", norm_statistics, 0},
    {"norm_view", "Reshape<allowzero=1>(a, s)", norm_view, 0},
    {"quantize", "QuantizeLinear", quantization, 3},
    {"dequantize", "DequantizeLinear", quantization, 2},
    {"norm_gate", "Expand(0, @a)", norm_gate, 0},
    {"nll_loss", "y=Where(Equal(w, 0), 0, Mul(w, a));", nll_loss, 1},
    {"nll_loss_backward", "Expand(Mul(w, Mul(d, s)), @a)", nll_loss_backward, 0},
    {"fft", "k=Mul(Range(#0, Add(Div(Squeeze(n), #2), #1), #1), #2);"
            "w=Unsqueeze(Where(Or(Equal(k, #0), Equal(k, n)), 1, 2), [1]);", fft, 1},
    {0},
};
/* clang-format on */
