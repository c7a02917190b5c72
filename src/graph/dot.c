/* Export to Graphviz's DOT language. */
#include "base/writer.h"
#include "graph/leaf.h"
#include "graph/loops/body.h"

/* Inside a quoted label, Graphviz gives meaning to quotes, backslashes and HTML entities. It also
 * needs a break every 16 KB, which only escaped ampersands can reach, and it may be writing SVG. */
static void put_name(wf_writer *out, const char *start) {
    int ampersands = 0;
    for (const char *name = start; *name; name++) {
        if (*name == '"' || *name == '\\')
            wf_write(out, "\\%c", *name);
        else if (*name == '&')
            wf_write(out, "&amp;%s", ++ampersands % 1024 ? "" : "\\\n");
        else if ((unsigned char)*name < ' ')
            wf_write(out, "\\\\x%02x", (unsigned)*name);
        else
            wf_write(out, "%c", wf_byte_for_xml(start, name));
    }
}

static const char *style_of(const wf_node *node) {
    if (node->op == &wf_input_op)
        return "shape=ellipse, fillcolor=lightblue";
    if (node->leaf)
        return "shape=ellipse, fillcolor=lightyellow";
    if (node->is_commit)
        return "fillcolor=palegreen";
    return node->owner == node ? "fillcolor=white" : "fillcolor=mistyrose";
}

/* Graphviz joins clusters that have one name, so each node can open its loops' again. */
// NOLINTNEXTLINE(misc-no-recursion): once for each level of nesting, which is bounded
static void open_clusters(wf_writer *out, const wf_body *body) {
    if (!body)
        return;
    open_clusters(out, body->outer);
    wf_write(out, "subgraph cluster_%d { style=rounded; ", body->begin->id);
}

static void put_node(wf_writer *out, const wf_node *node) {
    const weft_value *first = node->outputs[0];
    const char *name = first && first->name ? first->name : node->owner->scope;
    wf_write(out, "  ");
    open_clusters(out, node->body);
    wf_write(out, "n%d [%s, label=\"", node->id, style_of(node));
    if (name) {
        put_name(out, name);
        wf_write(out, "\\n");
    }
    put_name(out, node->op->name);
    for (int i = 0; i < node->op->output_count; i++)
        if (node->outputs[i] && !node->outputs[i]->is_update)
            wf_write(out, "\\n%s %s", weft_dtype_name(wf_dtype_of(node->outputs[i])),
                     WF_SHAPE_TEXT(wf_shape_of(node->outputs[i])));
    wf_write(out, "\"];");
    for (const wf_body *body = node->body; body; body = body->outer)
        wf_write(out, " }");
    wf_write(out, "\n");
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            wf_write(out, "  n%d -> n%d%s;\n", node->inputs[i]->node->id, node->id,
                     node->uses[i] & WEFT_USE_SHAPE_ONLY ? " [style=dotted]" : "");
}

int64_t weft_graph_to_dot(const weft_graph *graph, char *text, size_t capacity) {
    if (weft_graph_status(graph))
        return -1;
    wf_writer out = wf_writer_on(text, capacity);
    wf_write(&out, "digraph weft {\n  node [shape=box, style=filled, fontname=Helvetica];\n");
    for (size_t i = 0; i < graph->nodes.count; i++)
        put_node(&out, graph->nodes.items[i]);
    wf_write(&out, "}\n");
    return (int64_t)out.length;
}
