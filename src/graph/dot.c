/* Export to Graphviz's DOT language. */
#include <stdio.h>

#include "graph/leaf.h"

typedef struct writer {
    char *text;
    size_t capacity, length;
} writer;

static void put(writer *out, char c) {
    if (out->length + 1 < out->capacity)
        out->text[out->length] = c;
    out->length++;
}

static void put_syntax(writer *out, const char *format, ...) WF_PRINTF(2);
static void put_syntax(writer *out, const char *format, ...) {
    char piece[sizeof(wf_shape_text) + 128];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(piece, sizeof piece, format, arguments);
    va_end(arguments);
    for (const char *c = piece; *c; c++)
        put(out, *c);
}

/* Inside a quoted label, Graphviz gives meaning to quotes, backslashes and HTML entities. */
static void put_name(writer *out, const char *name) {
    for (; *name; name++) {
        if (*name == '"' || *name == '\\')
            put_syntax(out, "\\%c", *name);
        else if (*name == '&')
            put_syntax(out, "&amp;");
        else if ((unsigned char)*name < ' ')
            put_syntax(out, "\\\\x%02x", (unsigned)*name);
        else
            put(out, *name);
    }
}

static const char *style_of(const wf_node *node) {
    if (node->op == &wf_input_op)
        return "shape=ellipse, fillcolor=lightblue";
    if (node->leaf)
        return "shape=ellipse, fillcolor=lightyellow";
    if (node->is_commit)
        return "fillcolor=palegreen";
    return node->blame == node ? "fillcolor=white" : "fillcolor=mistyrose";
}

static void put_node(writer *out, const wf_node *node) {
    const weft_value *first = node->outputs[0];
    const char *name = first && first->name ? first->name : node->blame->scope;
    put_syntax(out, "  n%d [%s, label=\"", node->id, style_of(node));
    if (name) {
        put_name(out, name);
        put_syntax(out, "\\n");
    }
    put_name(out, node->op->name);
    for (int i = 0; i < node->op->output_count; i++)
        if (node->outputs[i] && !node->outputs[i]->is_update)
            put_syntax(out, "\\n%s %s", weft_dtype_name(wf_dtype_of(node->outputs[i])),
                       WF_SHAPE_TEXT(wf_shape_of(node->outputs[i])));
    put_syntax(out, "\"];\n");
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            put_syntax(out, "  n%d -> n%d%s;\n", node->inputs[i]->node->id, node->id,
                       node->uses[i] & WEFT_USE_SHAPE_ONLY ? " [style=dotted]" : "");
}

int64_t weft_graph_to_dot(const weft_graph *graph, char *text, size_t capacity) {
    if (weft_graph_status(graph))
        return -1;
    writer out = {text, text ? capacity : 0, 0};
    put_syntax(&out, "digraph weft {\n  node [shape=box, style=filled, fontname=Helvetica];\n");
    for (size_t i = 0; i < graph->nodes.count; i++)
        put_node(&out, graph->nodes.items[i]);
    put_syntax(&out, "}\n");
    if (out.capacity)
        text[out.length < capacity ? out.length : capacity - 1] = '\0';
    return (int64_t)out.length;
}
