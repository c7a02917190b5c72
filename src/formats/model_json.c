/* The small parts of a saved graph, in both directions. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "formats/model.h"

const char *const wf_role_words[] = {"", "parameter", "buffer", "training_state", NULL};
const char *const wf_initializer_words[] = {"fill", "uniform", "normal", "copy", NULL};

json_t *wf_real_to_json(double number) {
    if (isfinite(number))
        return json_real(number);
    return json_string(isnan(number) ? "nan" : number > 0 ? "inf" : "-inf");
}

bool wf_real_from_json(const json_t *json, double *number) {
    const char *word = json_string_value(json);
    if (!word) {
        *number = json_number_value(json);
        return json_is_number(json);
    }
    *number = strcmp(word, "inf") == 0 ? INFINITY : strcmp(word, "-inf") == 0 ? -INFINITY : NAN;
    return isinf(*number) || strcmp(word, "nan") == 0;
}

/* Takes over both, and passes a NULL on. */
static json_t *appended(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

json_t *wf_integers_to_json(const int64_t *items, int64_t count) {
    json_t *array = json_array();
    for (int64_t i = 0; i < count; i++)
        array = appended(array, json_integer(items[i]));
    return array;
}

static bool integer_from_json(const json_t *json, int64_t *number) {
    *number = json_integer_value(json);
    return json_is_integer(json);
}

bool wf_integers_from_json(const json_t *json, int64_t capacity, int64_t *items, int64_t *count) {
    if (!json_is_array(json) || json_array_size(json) > (size_t)capacity)
        return false;
    *count = (int64_t)json_array_size(json);
    for (int64_t i = 0; i < *count; i++)
        if (!integer_from_json(json_array_get(json, (size_t)i), &items[i]))
            return false;
    return true;
}

static json_t *field_to_json(weft_attribute_type type, const void *field) {
    const weft_ints *list = field;
    if (type == WEFT_ATTRIBUTE_INTS)
        return wf_integers_to_json(list->items, list->count);
    return type == WEFT_ATTRIBUTE_INT ? json_integer(*(const int64_t *)field)
                                      : wf_real_to_json(*(const double *)field);
}

static bool field_from_json(weft_attribute_type type, const json_t *json, void *field) {
    weft_ints *list = field;
    if (type == WEFT_ATTRIBUTE_INTS)
        return wf_integers_from_json(json, WEFT_MAX_INTS, list->items, &list->count);
    return type == WEFT_ATTRIBUTE_INT ? integer_from_json(json, field)
                                      : wf_real_from_json(json, field);
}

weft_status wf_attributes_to_json(const weft_op *op, const void *attributes, json_t *object) {
    const wf_stored_op stored = wf_stored_op_of(op);
    for (const weft_attribute *known = op->attributes; known && known->name; known++) {
        const wf_word word = wf_stored_attribute(stored, known);
        const void *field = (const char *)attributes + known->offset;
        int64_t first; /* an integer, the bits of a real, or a list's length */
        memcpy(&first, field, sizeof first);
        if (word.values)
            first = wf_stored_number(&word, first);
        if (word.values ? first < 0 : first && !word.stored)
            return wf_fail(WEFT_ERROR_UNSUPPORTED, "a saved graph cannot hold this %s of %s",
                           known->name, op->name);
        if (!first)
            continue;
        json_t *json = word.values ? json_integer(first) : field_to_json(known->type, field);
        if (json_object_set_new(object, word.stored, json))
            return WF_JSON_MEMORY_FAILURE;
    }
    return WEFT_OK;
}

static const weft_attribute *find_attribute(const weft_op *op, const char *name) {
    const wf_stored_op stored = wf_stored_op_of(op);
    for (const weft_attribute *known = op->attributes; known && known->name; known++) {
        const char *word = wf_stored_attribute(stored, known).stored;
        if (word && strcmp(word, name) == 0)
            return known;
    }
    return NULL;
}

/* Turns stored numbers into the values of private enums. An absent attribute is the number 0. */
static weft_status translate_enums(const weft_op *op, void *attributes) {
    const wf_stored_op stored = wf_stored_op_of(op);
    for (const weft_attribute *known = op->attributes; known && known->name; known++) {
        const wf_word word = wf_stored_attribute(stored, known);
        int64_t *field = (int64_t *)((char *)attributes + known->offset);
        if (word.values && (*field < 0 || *field >= word.value_count))
            return wf_fail(WEFT_ERROR_FORMAT, "%s has no %s %" PRId64, stored.name, word.stored,
                           *field);
        if (word.values)
            *field = word.values[*field];
    }
    return WEFT_OK;
}

weft_status wf_attributes_from_json(const weft_op *op, json_t *json, void *attributes) {
    if (json && !json_is_object(json))
        return wf_fail(WEFT_ERROR_FORMAT, "its attributes are not an object");
    const char *name;
    json_t *given;
    json_object_foreach(json, name, given) {
        const weft_attribute *known = find_attribute(op, name);
        if (!known)
            return wf_fail(WEFT_ERROR_UNSUPPORTED,
                           "%s has no attribute %s here; a newer version may have written it",
                           op->name, name);
        if (!field_from_json(known->type, given, (char *)attributes + known->offset))
            return wf_fail(WEFT_ERROR_FORMAT, "attribute %s of %s has the wrong type", name,
                           op->name);
    }
    return translate_enums(op, attributes);
}

json_t *wf_elements_to_json(const weft_tensor *tensor) {
    json_t *array = json_array();
    for (int64_t i = 0; i < wf_count(&tensor->shape); i++)
        array =
            appended(array, wf_is_float(tensor->dtype)
                                ? wf_real_to_json(wf_load_double(tensor->data, tensor->dtype, i))
                                : json_integer(wf_load_integer(tensor->data, tensor->dtype, i)));
    return array;
}

static bool element_from_json(const json_t *json, const weft_tensor *tensor, int64_t index) {
    if (wf_is_float(tensor->dtype)) {
        double number;
        const bool valid = wf_real_from_json(json, &number);
        wf_store_double(tensor->data, tensor->dtype, index, number);
        return valid;
    }
    wf_store_integer(tensor->data, tensor->dtype, index, json_integer_value(json));
    return json_is_integer(json) &&
           wf_load_integer(tensor->data, tensor->dtype, index) == json_integer_value(json);
}

weft_status wf_elements_from_json(const json_t *json, const weft_tensor *tensor) {
    for (int64_t i = 0; i < wf_count(&tensor->shape); i++)
        if (!element_from_json(json_array_get(json, (size_t)i), tensor, i))
            return wf_fail(WEFT_ERROR_FORMAT, "an element is no %s",
                           weft_dtype_name(tensor->dtype));
    return WEFT_OK;
}
