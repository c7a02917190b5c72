/* The generated source: settings for the compiler, constants, kernels, and the public functions. */
#include <inttypes.h>
#include <string.h>

#include "generate/generator.h"

static const char prelude[] =
    "#include <math.h>\n"
    "#include <stdint.h>\n"
    "#include <string.h>\n\n"
    "/* Nothing here reads errno or the floating-point flags. Knowing it helps to vectorise. */\n"
    "#if defined(__GNUC__) && defined(__OPTIMIZE__) && !defined(__cplusplus) && \\\n"
    "    (defined(__SSE2__) || defined(__aarch64__))\n"
    "float (sqrtf)(float) __attribute__((const));\n"
    "double (sqrt)(double) __attribute__((const));\n"
    "#ifndef __clang__\n"
    "#pragma GCC optimize(\"no-trapping-math\")\n"
    "#endif\n"
    "#endif\n\n"
    "#ifdef __TINYC__ /* which does not take -INFINITY for a constant */\n"
    "#define WF_MINUS_INFINITY (-3e38f * 3e38f)\n"
    "#else\n"
    "#define WF_MINUS_INFINITY (-INFINITY)\n"
    "#endif\n\n"
    "#if defined(__cplusplus) || defined(_MSC_VER)\n"
    "#define restrict __restrict\n"
    "#endif\n\n";

static size_t bytes_of(const wf_storage *storage) {
    return (size_t)wf_tensor_bytes(&storage->tensor);
}

static void write_array(wf_generator *out, wf_text *text, const wf_storage *storage,
                        const char *name) {
    const weft_tensor *tensor = &storage->tensor;
    const int64_t count = wf_count(&tensor->shape), per_line = tensor->dtype == WEFT_F64  ? 4
                                                               : tensor->dtype == WEFT_I8 ? 16
                                                                                          : 6;
    wf_print(out, text, "/* %s%s%s */\nstatic const %s %s[%" PRId64 "] = {",
             storage->label ? wf_escaped(out, storage->label) : "", storage->label ? " " : "",
             WF_SHAPE_TEXT(&tensor->shape), wf_c_type(tensor->dtype), name, count);
    for (int64_t i = 0; i < count && !out->status; i++) {
        const char *separator = i == 0 ? "\n    " : i % per_line ? ", " : ",\n    ";
        wf_append(out, text, separator, strlen(separator));
        wf_print_element(out, text, storage->elements, tensor->dtype, i);
    }
    wf_print(out, text, "};\n\n");
    out->flash_bytes += bytes_of(storage);
}

/* Whether each element has the bytes of the one before it. */
static bool is_uniform(const wf_storage *storage) {
    const size_t size = (size_t)wf_dtype_bytes(storage->tensor.dtype);
    const char *elements = storage->elements;
    return memcmp(elements, elements + size, bytes_of(storage) - size) == 0;
}

/* A member whose first elements are all alike needs no array of them. */
static void write_first_value(wf_generator *out, wf_text *arrays, wf_text *init,
                              const wf_storage *member) {
    static const char zeros[sizeof(int64_t)] = {0};
    const weft_dtype dtype = member->tensor.dtype;
    if (!is_uniform(member)) {
        const char *name =
            wf_new_identifier(out, &out->identifiers, wf_format(out, "initial_%s", member->name));
        write_array(out, arrays, member, name);
        wf_print(out, init, "    memcpy(model->%s, %s, %zu);\n", member->name, name,
                 bytes_of(member));
    } else if (memcmp(member->elements, zeros, (size_t)wf_dtype_bytes(dtype)) != 0) {
        const int64_t count = wf_count(&member->tensor.shape);
        if (count > 1)
            wf_print(out, init, "    for (long i = 0; i < %" PRId64 "; i++)\n    ", count);
        wf_print(out, init, "    model->%s[%s] = ", member->name, count > 1 ? "i" : "0");
        wf_print_element(out, init, member->elements, dtype, 0);
        wf_print(out, init, ";\n");
    }
}

static void write_setters(wf_generator *out, wf_text *text, wf_extras extras) {
    const wf_storages *members = &out->members;
    if (extras.carries_state) {
        wf_print(out, text, "\nvoid %s_reset(%s *model) {\n", out->name, out->name);
        for (size_t i = 0; i < members->count; i++)
            if (members->items[i]->is_carried)
                wf_print(out, text, "    memset(model->%s, 0, %zu);\n", members->items[i]->name,
                         bytes_of(members->items[i]));
        wf_print(out, text, "}\n");
    }
    if (extras.has_learning_rate) {
        wf_print(out, text, "\nvoid %s_set_learning_rate(%s *model, double rate) {\n", out->name,
                 out->name);
        for (size_t i = 0; i < members->count; i++)
            if (members->items[i]->is_learning_rate)
                wf_print(out, text, "    model->%s[0] = rate;\n", members->items[i]->name);
        wf_print(out, text, "}\n");
    }
}

/* ---- The table of variables, and the safetensors file of them ---- */

static void print_dims(wf_generator *out, wf_text *text, const weft_shape *shape) {
    for (int64_t axis = 0; axis < shape->rank; axis++)
        wf_print(out, text, "%s%" PRId64, axis ? ", " : "", shape->dims[axis]);
}

static void write_table(wf_generator *out, wf_text *text) {
    wf_print(out, text, "\nconst %s_tensor %s_tensors[%s_TENSOR_COUNT] = {\n", out->name, out->name,
             out->macro_prefix);
    for (size_t i = 0; i < out->members.count; i++) {
        const wf_storage *member = out->members.items[i];
        const weft_shape *shape = &member->tensor.shape;
        if (!wf_is_listed(member))
            continue;
        wf_print(out, text, "    {\"%s\", \"%s\", %" PRId64 ", {%s", wf_escaped(out, member->label),
                 weft_dtype_name(member->tensor.dtype), shape->rank, shape->rank ? "" : "0");
        print_dims(out, text, shape);
        wf_print(out, text, "}, %zu, %zu},\n", member->offset, bytes_of(member));
    }
    wf_print(out, text, "};\n");
}

static void print_json_string(wf_generator *out, wf_text *json, const char *text) {
    wf_print(out, json, "\"");
    for (const char *at = text; *at; at++) {
        const char *format = (unsigned char)*at < ' ' ? "\\u%04x"
                             : strchr("\"\\", *at)    ? "\\%c"
                                                      : "%c";
        wf_print(out, json, format, *at);
    }
    wf_print(out, json, "\"");
}

/* As in a checkpoint of the library's, a note lists the optimizer's and the random state. */
static void describe_notes(wf_generator *out, wf_text *json) {
    wf_text names = {0};
    wf_print(out, &names, "[");
    for (size_t i = 0; i < out->members.count; i++) {
        const wf_storage *member = out->members.items[i];
        if (member->role == WEFT_TRAINING_STATE) {
            wf_print(out, &names, "%s", names.count > 1 ? ", " : "");
            print_json_string(out, &names, member->label);
        }
    }
    wf_print(out, &names, "]");
    wf_print(out, json, "{\"__metadata__\": {\"format\": \"pt\", \"weft.training_state\": ");
    print_json_string(out, json, wf_characters(&names));
    wf_print(out, json, "}");
    wf_release_text(out, &names);
}

static void describe_tensor(wf_generator *out, wf_text *json, const wf_storage *member,
                            size_t offset) {
    wf_print(out, json, ", ");
    print_json_string(out, json, member->label);
    wf_print(out, json, ": {\"dtype\": \"%s\", \"shape\": [",
             wf_upper_case(out, weft_dtype_name(member->tensor.dtype)));
    print_dims(out, json, &member->tensor.shape);
    wf_print(out, json, "], \"data_offsets\": [%zu, %zu]}", offset, offset + bytes_of(member));
}

/* The file is the length of a JSON header, that header, and the tensors' bytes. C limits the length
 * of a string, so the header is cut into lines, and spaces fill the last. */
static void write_save(wf_generator *out, wf_text *text) {
    enum { LINE = 64 };
    wf_text json = {0};
    describe_notes(out, &json);
    for (size_t i = 0, offset = 0; i < out->members.count; i++) {
        if (wf_is_listed(out->members.items[i])) {
            describe_tensor(out, &json, out->members.items[i], offset);
            offset += bytes_of(out->members.items[i]);
        }
    }
    wf_print(out, &json, "}%*s", (int)(LINE - 1 - json.count % LINE), "");
    wf_print(out, text,
             "\nvoid %s_save(const %s *model,\n"
             "    void (*put)(void *context, const void *bytes, size_t count), void *context) {\n"
             "    static const uint64_t header_bytes = %zu;\n"
             "    static const char header[][%d] = {\n",
             out->name, out->name, json.count, LINE + 1);
    for (size_t at = 0; at < json.count && !out->status; at += LINE)
        wf_print(out, text, "        \"%s\",\n",
                 wf_escaped(out, wf_format(out, "%.*s", LINE, json.items + at)));
    wf_print(out, text,
             "    };\n"
             "    put(context, &header_bytes, sizeof header_bytes);\n"
             "    for (long i = 0; i < %zu; i++)\n"
             "        put(context, header[i], %d);\n"
             "    for (long i = 0; i < %s_TENSOR_COUNT; i++)\n"
             "        put(context, (const char *)model + %s_tensors[i].offset, "
             "%s_tensors[i].bytes);\n}\n",
             json.count / LINE, LINE, out->macro_prefix, out->name, out->name);
    wf_release_text(out, &json);
}

void wf_write_source(wf_generator *out, wf_text *text) {
    const char *name = out->name;
    wf_print(out, text, "/* Generated by Weft. The header says how to call it. */\n");
    wf_print(out, text, "#include \"%s.h\"\n\n%s", out->file_name, prelude);
    wf_print(out, text,
             "/* This does not compile if the struct has another layout than the header states. "
             "*/\ntypedef char %s_has_its_size[sizeof(%s) == %s_BYTES ? 1 : -1];\n\n",
             name, name, out->macro_prefix);
    wf_print(out, text, "/* ---- Kernels ---- */\n\n%s/* ---- Constants ---- */\n\n",
             wf_characters(&out->kernels));
    for (size_t i = 0; i < out->storages.count; i++)
        if (out->storages.items[i]->kind == WF_IN_FLASH && out->storages.items[i]->name)
            write_array(out, text, out->storages.items[i], out->storages.items[i]->name);
    wf_text init = {0};
    for (size_t i = 0; i < out->members.count; i++)
        if (out->members.items[i]->elements)
            write_first_value(out, text, &init, out->members.items[i]);
    wf_print(out, text,
             "/* ---- The public functions ---- */\n\n"
             "void %s_init(%s *model) {\n    memset(model, 0, sizeof *model);\n%s}\n%s",
             name, name, wf_characters(&init), wf_characters(&out->functions));
    wf_release_text(out, &init);
    const wf_extras extras = wf_extras_of(out);
    write_setters(out, text, extras);
    if (extras.variables) {
        write_table(out, text);
        write_save(out, text);
    }
}
