/* The rules for what differs from run to run: a plan's state, and random values. forms.c explains
 * the notation.
 *
 * An ONNX model keeps nothing between runs. So each state, delay line and key-value cache becomes
 * one more input, and what the run leaves in it one more output. */
#include "graph/state.h"
#include "onnx/export/exporter.h"

/* An input with the type and shape of the node's first output. It stays as it is unless a next
 * value is set. */
static wf_draft_value *add_state(wf_exporter *e) {
    const weft_value *kept = e->node->outputs[WF_STATE_ELEMENTS];
    wf_draft_value *input = wf_draft_op(e, NULL, NULL, 0, wf_dtype_of(kept));
    if (!input || !wf_export_check(e, WF_APPEND(e->allocator, &e->states, input)))
        return NULL;
    input->has_shape = true;
    input->shape = *wf_shape_of(kept);
    return input->next = input;
}

static wf_draft_value *state(wf_exporter *e, const char *form) {
    (void)form;
    return add_state(e);
}

static wf_draft_value *state_next(wf_exporter *e, const char *form) {
    WF_SLOT(e, 'a')->next = WF_SLOT(e, 'b');
    return wf_form(e, "%s", form);
}

/* The form gives the next value, from the state v. */
static wf_draft_value *advance(wf_exporter *e, const char *form) {
    wf_draft_value *input = WF_SLOT(e, 'v') = add_state(e), *next = wf_form(e, "%s", form);
    return input ? input->next = next : NULL;
}

/* Moves one axis of what a slot holds to another place. */
static void move_axis(wf_exporter *e, char slot, int64_t rank, int64_t from, int64_t to) {
    int64_t order[WEFT_MAX_RANK];
    for (int64_t axis = 0, other = 0; axis < rank; axis++) {
        other += other == from;
        order[axis] = axis == to ? from : other++;
    }
    if (from != to)
        wf_form(e, "%c=Transpose<perm=[%s]>(%c)", slot, wf_list(e, order, rank), slot);
}

/* The rows are kept oldest first, as weft_read_state() gives them, so they need no position. */
static wf_draft_value *delay_line(wf_exporter *e, const char *form) {
    move_axis(e, 'a', wf_rank_of(e->node->inputs[0]), wf_integer_attribute(e, "axis"), 0);
    advance(e, form);
    return WF_SLOT(e, 'v');
}

static wf_draft_value *delay(wf_exporter *e, const char *form) {
    if (!WF_SLOT(e, 'a'))
        return wf_form(e, "Slice(Pad(c, [$length, 0], 0, [$axis]), [0], @c{$axis}, [$axis])");
    move_axis(e, 'a', wf_rank_of(e->node->outputs[0]), 0, wf_integer_attribute(e, "axis"));
    return wf_form(e, "%s", form);
}

static wf_draft_value *stream_conv(wf_exporter *e, const char *form) {
    const int time_axis = wf_integer_attribute(e, "channels_last") ? 1 : 2;
    move_axis(e, 'a', 3, 0, 2);
    move_axis(e, 'c', 3, time_axis, 2);
    wf_form(e, "%s", form);
    move_axis(e, 'y', 3, 2, time_axis);
    return WF_SLOT(e, 'y');
}

/* The form gives the positions p of the new rows, along the last axis. */
static wf_draft_value *kv_cache(wf_exporter *e, const char *form) {
    if (e->node->body || e->node->graph != e->graph)
        return wf_refuse_export(e, "a cache inside a loop, a branch or another op");
    const int64_t rank = wf_rank_of(e->node->inputs[0]), axis = wf_integer_attribute(e, "axis");
    wf_form(e, "%s", form);
    for (int64_t later = (axis < 0 ? axis + rank : axis) + 1; later < rank; later++)
        wf_form(e, "p=Unsqueeze(p, [-1])");
    return advance(e, "ScatterElements<axis=$axis>(v, Expand(p, @a), a)");
}

/* Weft draws the same numbers again for a node with the same stream, which the gradient of a loop
 * may hold. No ONNX runtime would. */
static wf_draft_value *draw(wf_exporter *e, const char *form) {
    const char *key = wf_list(e, &(int64_t){wf_integer_attribute(e, "stream")}, 1);
    if (wf_name_map_get(&e->constants, key))
        return wf_refuse_export(e, "random values that are drawn twice");
    WF_SLOT(e, 'z') = wf_draft_in_body(e, wf_form(e, "Expand(0, @b)"));
    const bool is_normal = wf_integer_attribute(e, "distribution") == WEFT_INIT_NORMAL;
    wf_draft_value *drawn = wf_form(e, "z=Random%sLike(z)", is_normal ? "Normal" : "Uniform");
    if (!drawn)
        return NULL;
    drawn->node->is_random = true;
    wf_export_check(e, wf_name_map_put(&e->constants, e->allocator, key, drawn));
    return wf_form(e, "%s %s", form, is_normal ? "" : "Min(y, $largest)");
}

/* clang-format off */
const wf_export_rule wf_state_export_rules[] = {
    {"state", NULL, state, 0},
    {"state_next", "[]", state_next, 0},
    {"delay_line", "x=Concat<axis=0>(v, a); Slice(x, Neg([$length]), [9223372036854775807], [0])",
     delay_line, 0},
    {"delay", "Slice(Concat<axis=$axis>(a, c), [0], @c{$axis}, [$axis])", delay, 5},
    {"ring_read", "f=Range(#0, Mul(#$runs, #$spacing), #$spacing);"
                  "Gather(a, Reshape(Add(Unsqueeze(f, [1]), Range(#0, #$rows, #1)), [-1]))",
     NULL, 0},
    {"stream_conv", "y=Conv<dilations=[$dilation], group=$groups>(Concat<axis=2>(a, c), d, e)",
     stream_conv, 0x1d},
    {"kv_cache", "p=Add(Range(#0, Squeeze(@a{$axis}), #1), Reshape(b:l, []))", kv_cache, 0},
    {"random", "y=Add(Mul(z, $scale), $offset);", draw, 2},
    {0},
};
/* clang-format on */
