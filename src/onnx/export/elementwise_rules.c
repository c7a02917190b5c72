/* The rules for elementwise functions and reductions. forms.c explains the notation. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "onnx/export/exporter.h"

/* The form is that for floats, a bar, and that for integers. */
static wf_draft_value *by_type(wf_exporter *e, const char *form) {
    const char *bar = strchr(form, '|');
    return wf_is_float(e->dtype) ? wf_form(e, "%.*s", (int)(bar - form), form)
                                 : wf_form(e, "%s", bar + 1);
}

static wf_draft_value *shift(wf_exporter *e, const char *direction) {
    return e->dtype == WEFT_U8 ? wf_form(e, "BitShift<direction='%s'>(a, b)", direction)
                               : wf_refuse_export(e, "shifts of signed integers");
}

static wf_draft_value *reduce(wf_exporter *e, const char *op) {
    if (wf_list_attribute(e, "axes")->count == 0)
        return WF_SLOT(e, 'a');
    return wf_form(e, "Reduce%s<keepdims=$keep_dims>(a, [$axes])", op);
}

/* Only a run can tell whether a dynamic length of b is 1. So the sum along such an axis is put in
 * front of the elements, and a slice takes either it or them. */
static wf_draft_value *sum_like(wf_exporter *e, const char *form) {
    const weft_shape *from = wf_shape_of(e->node->inputs[0]), *to = wf_shape_of(e->node->inputs[1]);
    const int64_t added = from->rank - to->rank;
    int64_t axes[WEFT_MAX_RANK], count = 0;
    for (int64_t axis = 0; axis < from->rank; axis++)
        if (axis < added || (to->dims[axis - added] == 1 && from->dims[axis] != 1))
            axes[count++] = axis;
    if (count)
        wf_form(e, "a=ReduceSum(a, [%s])", wf_list(e, axes, count));
    for (int axis = -(int)to->rank; axis < 0; axis++)
        if (to->dims[to->rank + axis] == WEFT_ANY)
            wf_form(e,
                    "k=[%d]; n=@b{%d}; s=Not(Equal(n, #1)):l;"
                    "a=Slice(Concat<axis=%d>(ReduceSum(a, k), a), s, Add(s, n), k)",
                    axis, axis, axis);
    return count ? wf_form(e, "%s", form) : WF_SLOT(e, 'a');
}

/* ONNX gives NaN no place in the order, so it becomes an infinity, and infinities finite. */
static wf_draft_value *topk_indices(wf_exporter *e, const char *form) {
    const int largest = !wf_integer_attribute(e, "smallest");
    WF_SLOT(e, 'x') = WF_SLOT(e, 'a'); /* whose shape is known */
    if (wf_is_float(e->dtype)) {
        const bool is_nan_largest = largest == (wf_integer_attribute(e, "nan_first") != 0);
        WF_SLOT(e, 'm') = wf_draft_scalar(e, e->dtype, e->dtype == WEFT_F64 ? DBL_MAX : FLT_MAX);
        WF_SLOT(e, 'n') = wf_draft_scalar(e, e->dtype, is_nan_largest ? INFINITY : -INFINITY);
        wf_form(e, "a=Where(IsNaN(a), n, Clip(a, Neg(m), m))");
    }
    if (largest && wf_integer_attribute(e, "count") == 1)
        return wf_form(e, "%s", form);
    const char *count = wf_integer_attribute(e, "count") == WEFT_ANY ? "@x{$axis}" : "[$count]";
    return wf_next_output(e, wf_form(e, "TopK<axis=$axis, largest=%d>(a, %s)", largest, count));
}

/* The ranks are Unique's third output. Runtimes cannot order NaN, so each float becomes a pair:
 * whether it is NaN, and then the number. They take no rows that are empty either, so each row gets
 * a 0 at its end. */
static wf_draft_value *row_ranks(wf_exporter *e, const char *form) {
    wf_form(e, wf_is_float(e->dtype) ? "a=Unsqueeze(a, [2]); n=IsNaN(a);"
                                       "a=Flatten(Concat<axis=2>(n:t, Where(n, 0, a)))"
                                     : "a=a:l");
    return wf_next_output(e, wf_next_output(e, wf_form(e, "%s", form)));
}

#define WIDE(op, form)                                                                             \
    { (op), (form), NULL, WF_WIDEN_ALL }
#define BY_TYPE(op, form)                                                                          \
    { (op), (form), by_type, WF_WIDEN_ALL }

/* r is C's fmod, and m says where Python's remainder differs from it. */
#define REST "r=Mod<fmod=1>(a, b); m=Less(Mul(Sign(r), Sign(b)), 0);"
#define EXPM1 "Mul(Tanh(Mul(x, 0.5)), Add(Exp(x), 1))"
/* The derivative of b sigmoid(u), where v is b times that of u. */
#define GATED "s=Sigmoid(u); Mul(a, Mul(s, Add(1, Mul(v, Sigmoid(Neg(u))))))"

/* clang-format off */
const wf_export_rule wf_elementwise_export_rules[] = {
    {"cast", "a", NULL, 0},
    {"where", "Where(a:b, b, c)", NULL, 6},
    WIDE("add", "Add(a, b)"),
    WIDE("accumulate", "Add(a, b)"),
    WIDE("sub", "Sub(a, b)"),
    WIDE("mul", "Mul(a, b)"),
    WIDE("div", "Div(a, b)"),
    BY_TYPE("fmod", "Mod<fmod=1>(a, b) | Sub(a, Mul(Div(a, b), b))"),
    BY_TYPE("floor_divide", REST "Where(Equal(b, 0), Div(a, b), Sub(Round(Div(Sub(a, r), b)), m:t))"
                            "| q=Div(a, b); r=Sub(a, Mul(q, b));"
                            "Sub(q, Less(Mul(Sign(r), Sign(b)), 0):t)"),
    BY_TYPE("remainder", REST "Where(m, Add(r, b), r) | Mod(a, b)"),
    WIDE("pow", "Pow(a, b)"),
    WIDE("maximum", "Max(a, b)"),
    WIDE("minimum", "Min(a, b)"),
    WIDE("add_scalar", "Add(a, $alpha)"),
    WIDE("mul_scalar", "Mul(a, $alpha)"),
    WIDE("pow_scalar", "Pow(a, $alpha)"),
    WIDE("clamp", "Clip(a, $low, $high)"),
    WIDE("neg", "Neg(a)"),
    WIDE("abs", "Abs(a)"),
    WIDE("square", "Mul(a, a)"),
    WIDE("sign", "Sign(a)"),
    BY_TYPE("floor", "Floor(a) | a"),
    BY_TYPE("ceil", "Ceil(a) | a"),
    BY_TYPE("round", "Round(a) | a"),
    BY_TYPE("trunc", "Where(Less(a, 0), Ceil(a), Floor(a)) | a"),

    WIDE("reciprocal", "Reciprocal(a)"),
    WIDE("sqrt", "Sqrt(a)"),
    WIDE("rsqrt", "Reciprocal(Sqrt(a))"),
    WIDE("exp", "Exp(a)"),
    WIDE("expm1", "x=a;" EXPM1),
    WIDE("log", "Log(a)"),
    WIDE("log1p", "u=Add(a, 1); l=Log(u);"
                  "Where(Equal(u, 1), a, Where(Greater(a, 1), l, Mul(l, Div(a, Sub(u, 1)))))"),
    WIDE("log2", "Mul(Log(a), 1.4426950408889634)"),
    WIDE("erf", "Erf(a)"),
    WIDE("sin", "Sin(a)"),
    WIDE("cos", "Cos(a)"),
    WIDE("tan", "Tan(a)"),
    WIDE("asin", "Asin(a)"),
    WIDE("acos", "Acos(a)"),
    WIDE("atan", "Atan(a)"),
    /* A reciprocal tells the sign of a zero. */
    WIDE("atan2", "t=Atan(Where(Equal(a, 0), a, Div(a, b))); p=3.141592653589793;"
                  "p=Where(Less(Add(a, Reciprocal(a)), 0), Neg(p), p);"
                  "Where(Less(Add(b, Reciprocal(b)), 0), Add(t, p), t)"),
    WIDE("sinh", "Sinh(a)"),
    WIDE("cosh", "Cosh(a)"),
    WIDE("tanh", "Tanh(a)"),
    WIDE("asinh", "Asinh(a)"),
    WIDE("acosh", "Acosh(a)"),
    WIDE("atanh", "Atanh(a)"),

    BY_TYPE("relu", "Relu(a) | Max(a, 0)"),
    WIDE("leaky_relu", "LeakyRelu<alpha=$alpha>(a)"),
    WIDE("prelu", "Where(Greater(a, 0), a, Mul(a, b))"),
    WIDE("sigmoid", "Sigmoid(a)"),
    WIDE("log_sigmoid", "Neg(Softplus(Neg(a)))"),
    WIDE("gelu", "Gelu(a)"),
    WIDE("gelu_tanh", "Gelu<approximate='tanh'>(a)"),
    WIDE("silu", "Mul(a, Sigmoid(a))"),
    WIDE("swiglu", "Mul(Mul(a, Sigmoid(a)), b)"),
    WIDE("elu", "Elu<alpha=$alpha>(a)"),
    WIDE("celu", "x=Div(a, $alpha);"
                 "Where(Greater(a, 0), a, Mul($alpha," EXPM1 "))"),
    WIDE("selu", "Selu(a)"),
    WIDE("softplus", "Softplus(a)"),
    WIDE("softsign", "Softsign(a)"),
    WIDE("mish", "Mish(a)"),
    WIDE("hardsigmoid", "HardSigmoid<alpha=0.166666667>(a)"),
    WIDE("hardswish", "HardSwish(a)"),

    WIDE("equal", "Equal(a, b)"),
    WIDE("not_equal", "Not(Equal(a, b))"),
    WIDE("less", "Less(a, b)"),
    WIDE("less_equal", "LessOrEqual(a, b)"),
    WIDE("greater", "Greater(a, b)"),
    WIDE("greater_equal", "GreaterOrEqual(a, b)"),
    WIDE("isnan", "IsNaN(a:f)"),
    BY_TYPE("isinf", "IsInf(a) | IsInf(a:f)"),
    WIDE("isfinite", "Equal(Sub(a, a), 0)"),
    {"logical_not", "Not(a:b)", NULL, 0},
    {"logical_and", "And(a:b, b:b)", NULL, 0},
    {"logical_or", "Or(a:b, b:b)", NULL, 0},
    {"logical_xor", "Xor(a:b, b:b)", NULL, 0},
    {"bitwise_not", "BitwiseNot(a)", NULL, 0},
    WIDE("bitwise_and", "BitwiseAnd(a, b)"),
    WIDE("bitwise_or", "BitwiseOr(a, b)"),
    WIDE("bitwise_xor", "BitwiseXor(a, b)"),
    {"bitwise_left_shift", "LEFT", shift, 0},
    {"bitwise_right_shift", "RIGHT", shift, 0},

    WIDE("relu_backward", "Where(LessOrEqual(b, 0), 0, a)"),
    WIDE("sigmoid_backward", "Mul(a, Mul(b, Sub(1, b)))"),
    WIDE("tanh_backward", "Mul(a, Mul(Sub(1, b), Add(1, b)))"),
    /* ONNX Runtime has no Cosh in f64. */
    WIDE("scaled_tanh_backward", "u=Mul(b, $alpha); s=Div(Mul($alpha, 2), Add(Exp(u), Exp(Neg(u))));"
                                 "Mul(a, Mul(s, s))"),
    WIDE("leaky_relu_backward", "Where(Greater(b, 0), a, Mul(a, $alpha))"),
    WIDE("clamp_backward", "Where(And(GreaterOrEqual(b, $low), LessOrEqual(b, $high)), a, 0)"),
    WIDE("hardswish_backward", "Where(LessOrEqual(b, -3), 0,"
                               "Where(GreaterOrEqual(b, 3), a, Mul(a, Add(Div(b, 3), 0.5))))"),
    WIDE("gelu_backward", "p=Mul(Add(Erf(Mul(b, 0.7071067811865476)), 1), 0.5);"
                          "d=Mul(Exp(Mul(Mul(b, b), -0.5)), 0.3989422804014327);"
                          "Mul(a, Add(p, Mul(b, d)))"),
    WIDE("gelu_tanh_backward", "l=Mul(b, 1.5957691216057308); k=Mul(Mul(l, Mul(b, b)), 0.044715);"
                               "u=Add(l, k); v=Add(l, Mul(k, 3));" GATED),
    WIDE("silu_backward", "u=b; v=b;" GATED),

    {"sum", "Sum", reduce, 1},
    {"mean", "Mean", reduce, 1},
    {"prod", "Prod", reduce, 1},
    {"max", "Max", reduce, 1},
    {"min", "Min", reduce, 1},
    {"sum_like", "Reshape<allowzero=1>(a, @b)", sum_like, 1},
    {"count", "ReduceProd<keepdims=0>(Concat<axis=0>([1], Gather(@a, [$axes])))", NULL, 0},
    WIDE("cumsum", "CumSum<reverse=$reverse>(a, #$axis)"),
    {"topk_indices", "ArgMax<axis=$axis>(a)", topk_indices, 1},
    {"row_ranks", "Unique<axis=0>(Pad(a, [0, 0, 0, 1]))", row_ranks, 1},
    {"true_positions", "Squeeze(NonZero(a), [0])", NULL, 0},
    {"list_boxes", "NonMaxSuppression(a, b, c, d, e)", NULL, 0},
    WIDE("softmax", "Softmax<axis=$axis>(a)"),
    WIDE("log_softmax", "LogSoftmax<axis=$axis>(a)"),
    WIDE("magnitude", "ReduceL2<keepdims=0>(a, [-1])"),
    {0},
};
/* clang-format on */
