/* Looking at a whole model: picking parameters by name, and the summary. */
#include <inttypes.h>
#include <string.h>

#include <weft/nn.h>

#include "base/writer.h"
#include "graph/graph.h"

static bool is_within(const char *name, const char *scope) {
    const size_t length = strlen(scope);
    return strncmp(name, scope, length) == 0 && (name[length] == '\0' || name[length] == '.');
}

static bool has_name_within(const weft_value *variable, const char *scope) {
    for (const wf_alias *alias = variable->node->leaf->aliases; alias; alias = alias->next)
        if (is_within(alias->name, scope))
            return true;
    return is_within(variable->name, scope);
}

weft_values weft_parameters_in(weft_graph *graph, const char *scope) {
    /* After a failure the items are not NULL, because a save takes NULL to mean all variables. */
    static weft_value *const no_items[1];
    const weft_values none = {no_items, 0};
    if (weft_graph_status(graph))
        return none;
    const weft_values variables = weft_graph_variables(graph);
    weft_value **found = wf_region_allocate(&graph->region, variables.count, sizeof(weft_value *));
    size_t count = 0;
    for (size_t i = 0; found && i < variables.count; i++)
        if (weft_value_role(variables.items[i]) == WEFT_PARAMETER &&
            (!scope || has_name_within(variables.items[i], scope)))
            found[count++] = variables.items[i];
    if (count > 0)
        return (weft_values){found, count};
    if (found && scope)
        wf_set_error(WEFT_ERROR_ARGUMENT, "there is no parameter in \"%s\"", scope);
    else if (found)
        wf_set_error(WEFT_ERROR_ARGUMENT, "the graph has no parameters");
    wf_graph_failed(graph);
    return none;
}

typedef struct summary {
    wf_writer out;
    int name_columns, shape_columns;
} summary;

static bool is_part_of_model(const weft_value *variable) {
    return weft_value_role(variable) == WEFT_PARAMETER || weft_value_role(variable) == WEFT_BUFFER;
}

/* Counts UTF-8 characters, by leaving out continuation bytes, so that the columns line up. */
static int character_count(const char *text) {
    int count = 0;
    for (; *text; text++)
        count += ((unsigned char)*text & 0xC0) != 0x80;
    return count;
}

static void print_variable(summary *s, const weft_value *variable) {
    wf_write(&s->out, "%s%*s  %-4s  %-*s  %10" PRId64 "%s", variable->name,
             s->name_columns - character_count(variable->name), "",
             weft_dtype_name(wf_dtype_of(variable)), s->shape_columns,
             WF_SHAPE_TEXT(wf_shape_of(variable)), wf_count(wf_shape_of(variable)),
             weft_value_role(variable) == WEFT_BUFFER ? "  buffer" : "");
    for (const wf_alias *alias = variable->node->leaf->aliases; alias; alias = alias->next)
        wf_write(&s->out, "  also %s", alias->name);
    wf_write(&s->out, "\n");
}

int64_t weft_graph_summary(const weft_graph *graph, char *text, size_t capacity) {
    if (weft_graph_status(graph))
        return -1;
    const weft_values variables = weft_graph_variables(graph);
    summary s = {wf_writer_on(text, capacity), (int)strlen("name"), (int)strlen("shape")};
    for (size_t i = 0; i < variables.count; i++) {
        const weft_value *variable = variables.items[i];
        if (!is_part_of_model(variable))
            continue;
        s.name_columns = (int)wf_max(s.name_columns, character_count(variable->name));
        s.shape_columns =
            (int)wf_max(s.shape_columns, character_count(WF_SHAPE_TEXT(wf_shape_of(variable))));
    }
    wf_write(&s.out, "%-*s  type  %-*s    elements\n", s.name_columns, "name", s.shape_columns,
             "shape");
    uint64_t elements[WEFT_BUFFER + 1] = {0}, bytes = 0;
    for (size_t i = 0; i < variables.count; i++) {
        const weft_value *variable = variables.items[i];
        if (!is_part_of_model(variable))
            continue;
        print_variable(&s, variable);
        elements[weft_value_role(variable)] += (uint64_t)wf_count(wf_shape_of(variable));
        bytes += (uint64_t)wf_tensor_bytes(&variable->tensor);
    }
    wf_write(&s.out, "%" PRIu64 " parameters, %" PRIu64 " buffer elements, %" PRIu64 " bytes\n",
             elements[WEFT_PARAMETER], elements[WEFT_BUFFER], bytes);
    return (int64_t)s.out.length;
}
