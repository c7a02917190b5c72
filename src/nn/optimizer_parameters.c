/* Which parameters an optimizer trains, and with what settings. */
#include "base/options.h"
#include "graph/autodiff.h"
#include "nn/optimizer.h"

/* What the options say of one variable. */
typedef struct variable_choice {
    bool listed, frozen, grouped;
    wf_parameter_setting setting;
} variable_choice;

typedef struct choice_table {
    wf_region *scratch;
    wf_name_map by_name;
} choice_table;

/* Finds the variable's entry, or adds a blank one. It returns NULL if memory runs out. */
static variable_choice *choice_for(choice_table *table, const weft_value *variable) {
    variable_choice *choice = wf_name_map_get(&table->by_name, variable->name);
    if (choice)
        return choice;
    choice = wf_region_allocate(table->scratch, 1, sizeof *choice);
    if (!choice ||
        wf_name_map_put(&table->by_name, table->scratch->allocator, variable->name, choice))
        return NULL;
    return choice;
}

static weft_status check_variables(weft_graph *graph, weft_values list, const char *what) {
    if (list.count > 0 && !list.items)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the list of %s has a count but no items", what);
    for (size_t i = 0; i < list.count; i++) {
        if (!wf_graph_accepts(graph, list.items[i], "a parameter of an optimizer"))
            return weft_graph_status(graph);
        if (weft_value_role(list.items[i]) == WEFT_NOT_A_VARIABLE)
            return wf_fail(WEFT_ERROR_ARGUMENT, "item %zu of %s is not a variable", i, what);
    }
    return WEFT_OK;
}

static weft_status note_group(weft_graph *graph, const void *given, double default_decay,
                              choice_table *choices) {
    weft_parameter_group group = WEFT_PARAMETER_GROUP_DEFAULTS;
    WF_TRY(WF_READ_OPTIONS(&group, given));
    if (group.weight_decay == -1)
        group.weight_decay = default_decay;
    WF_TRY(WF_CHECK_NOT_NEGATIVE(group, learning_rate_factor));
    WF_TRY(WF_CHECK_NOT_NEGATIVE(group, weight_decay));
    WF_TRY(check_variables(graph, group.parameters, "a group's parameters"));
    for (size_t i = 0; i < group.parameters.count; i++) {
        const weft_value *parameter = group.parameters.items[i];
        variable_choice *choice = choice_for(choices, parameter);
        if (!choice)
            return WEFT_ERROR_MEMORY;
        if (choice->grouped)
            return wf_fail(WEFT_ERROR_ARGUMENT, "\"%s\" is in the groups twice", parameter->name);
        choice->grouped = true;
        choice->setting = (wf_parameter_setting){group.learning_rate_factor, group.weight_decay};
    }
    return WEFT_OK;
}

static weft_status note_choices(weft_graph *graph, const weft_training_options *training,
                                double weight_decay, choice_table *choices) {
    WF_TRY(check_variables(graph, training->frozen, "the frozen parameters"));
    for (size_t i = 0; i < training->frozen.count; i++) {
        variable_choice *choice = choice_for(choices, training->frozen.items[i]);
        if (!choice)
            return WEFT_ERROR_MEMORY;
        choice->frozen = true;
    }
    if (training->group_count > 0 && !training->groups)
        return wf_fail(WEFT_ERROR_ARGUMENT, "group_count is set, but groups is NULL");
    /* The caller's struct may be older or newer than ours, so its size is the array's stride. */
    for (size_t i = 0; i < training->group_count; i++)
        WF_TRY(note_group(graph, (const char *)training->groups + i * training->groups->size,
                          weight_decay, choices));
    return WEFT_OK;
}

static weft_status check_given_gradients(weft_graph *graph, const weft_training_options *training) {
    const weft_values gradients = training->gradients;
    if (gradients.count > 0 && (!gradients.items || gradients.count != training->parameters.count))
        return wf_fail(WEFT_ERROR_ARGUMENT, "has %zu gradients for %zu parameters",
                       gradients.items ? gradients.count : 0, training->parameters.count);
    for (size_t i = 0; i < gradients.count; i++)
        if (!wf_graph_accepts(graph, gradients.items[i], "a gradient of an optimizer"))
            return weft_graph_status(graph);
    return WEFT_OK;
}

static weft_status note_listed(const weft_value *parameter, variable_choice *choice) {
    if (!wf_is_float(wf_dtype_of(parameter)))
        return wf_fail(WEFT_ERROR_DTYPE, "cannot train \"%s\", which is %s", parameter->name,
                       weft_dtype_name(wf_dtype_of(parameter)));
    if (choice->listed)
        return wf_fail(WEFT_ERROR_ARGUMENT, "\"%s\" is listed twice", parameter->name);
    choice->listed = true;
    return WEFT_OK;
}

static weft_status choose(weft_graph *graph, choice_table *choices,
                          const weft_training_options *training, double weight_decay,
                          wf_trained *trained) {
    wf_region *scratch = choices->scratch;
    const bool listed = training->parameters.count > 0;
    const weft_values candidates = listed ? training->parameters : weft_graph_variables(graph);
    *trained = (wf_trained){
        .parameters = wf_region_allocate(scratch, candidates.count, sizeof(weft_value *)),
        .gradients = wf_region_allocate(scratch, candidates.count, sizeof(weft_value *)),
        .settings = wf_region_allocate(scratch, candidates.count, sizeof(wf_parameter_setting))};
    if (!trained->parameters || !trained->gradients || !trained->settings)
        return WEFT_ERROR_MEMORY;
    WF_TRY(note_choices(graph, training, weight_decay, choices));

    for (size_t i = 0; i < candidates.count; i++) {
        weft_value *parameter = candidates.items[i];
        variable_choice *choice = choice_for(choices, parameter);
        if (!choice)
            return WEFT_ERROR_MEMORY;
        if (listed)
            WF_TRY(note_listed(parameter, choice));
        else if (weft_value_role(parameter) != WEFT_PARAMETER)
            continue;
        if (choice->frozen)
            continue;
        const size_t index = trained->count++;
        trained->parameters[index] = parameter;
        trained->gradients[index] = training->gradients.count ? training->gradients.items[i] : NULL;
        trained->settings[index] =
            choice->grouped ? choice->setting : (wf_parameter_setting){1, weight_decay};
    }
    return WEFT_OK;
}

weft_status wf_choose_parameters(weft_graph *graph, wf_region *scratch,
                                 const weft_training_options *training, double weight_decay,
                                 wf_trained *trained) {
    WF_TRY(check_variables(graph, training->parameters, "the parameters"));
    WF_TRY(check_given_gradients(graph, training));
    choice_table choices = {.scratch = scratch};
    const weft_status status = choose(graph, &choices, training, weight_decay, trained);
    wf_name_map_release(&choices.by_name, scratch->allocator);
    return status;
}

weft_status wf_differentiate_trained(weft_graph *graph, weft_value *loss, wf_trained *trained) {
    WF_TRY(wf_reachable_gradients(graph, loss, (weft_values){trained->parameters, trained->count},
                                  trained->gradients));
    size_t reached = 0;
    for (size_t i = 0; i < trained->count; i++) {
        if (!trained->gradients[i])
            continue;
        trained->parameters[reached] = trained->parameters[i];
        trained->gradients[reached] = trained->gradients[i];
        trained->settings[reached++] = trained->settings[i];
    }
    trained->count = reached;
    return reached ? WEFT_OK
                   : wf_fail(WEFT_ERROR_ARGUMENT, "the loss depends on no parameter to train");
}
