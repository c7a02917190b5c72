/* The generated header. */
#include <inttypes.h>
#include <string.h>

#include "generate/generator.h"

wf_extras wf_extras_of(const wf_generator *out) {
    wf_extras extras = {0};
    for (size_t i = 0; i < out->members.count; i++) {
        const wf_storage *member = out->members.items[i];
        extras.variables += wf_is_listed(member);
        extras.carries_state |= member->is_carried;
        extras.has_learning_rate |= member->is_learning_rate;
    }
    return extras;
}

void wf_print_signature(wf_generator *out, wf_text *text, const wf_entry *entry,
                        const char *qualifier) {
    wf_print(out, text, "int %s(%s *%smodel", entry->name, out->name, qualifier);
    for (const wf_parameter *p = entry->parameters; p < entry->parameters + entry->parameter_count;
         p++)
        wf_print(out, text, ", %s%s *%s", p->is_output ? "" : "const ",
                 wf_c_type(wf_dtype_of(p->value)), p->name);
    wf_print(out, text, ")");
}

static void write_struct(wf_generator *out, wf_text *text) {
    wf_print(out, text,
             "/* All that changes. It holds no pointers, so it can be copied. One thread at a time "
             "may use it. */\ntypedef struct %s {\n",
             out->name);
    for (size_t i = 0; i < out->members.count; i++) {
        const wf_storage *member = out->members.items[i];
        wf_print(out, text, "    %s %s[%" PRId64 "];", wf_c_type(member->tensor.dtype),
                 member->name, wf_count(&member->tensor.shape));
        if (member->label)
            wf_print(out, text, " /* %s %s */", wf_escaped(out, member->label),
                     WF_SHAPE_TEXT(&member->tensor.shape));
        wf_print(out, text, "\n");
    }
    if (out->padding_bytes)
        wf_print(out, text, "    uint8_t %s[%zu];\n",
                 wf_new_identifier(out, &out->identifiers, "padding"), out->padding_bytes);
    wf_print(out, text, "} %s;\n\n", out->name);
}

static void declare_entry(wf_generator *out, wf_text *text, const wf_entry *entry) {
    wf_print(out, text, "/* %s, of about %.0f operations.\n *\n",
             entry->plan->mode == WEFT_TRAIN ? "One step of training" : "One run",
             entry->operations);
    for (const wf_parameter *p = entry->parameters; p < entry->parameters + entry->parameter_count;
         p++) {
        wf_print(out, text, " *     %-3s %s: %s %s", p->is_output ? "out" : "in", p->name,
                 weft_dtype_name(wf_dtype_of(p->value)), WF_SHAPE_TEXT(&p->shape));
        if (strcmp(p->label, p->name) != 0)
            wf_print(out, text, ", \"%s\" in the model", wf_escaped(out, p->label));
        wf_print(out, text, "%s\n",
                 p->is_output || (p->storage && p->storage->is_used) ? "" : ", which is not read");
    }
    if (entry->needs_statistics)
        wf_print(out, text, " *\n * It returns -1 until another function has saved statistics.\n");
    wf_print(out, text, " */\n");
    wf_print_signature(out, text, entry, "");
    wf_print(out, text, ";\n\n");
}

/* The table holds no pointers, so it needs no relocation and stays in flash. */
static void declare_table(wf_generator *out, wf_text *text, size_t count) {
    int64_t longest_name = 0, highest_rank = 1;
    for (size_t i = 0; i < out->members.count; i++) {
        const wf_storage *member = out->members.items[i];
        if (wf_is_listed(member)) {
            longest_name = wf_max(longest_name, (int64_t)strlen(member->label));
            highest_rank = wf_max(highest_rank, member->tensor.shape.rank);
        }
    }
    const char *name = out->name, *prefix = out->macro_prefix;
    wf_print(
        out, text,
        "/* The variables in the struct: trained weights, running statistics and the optimizer's "
        "state. */\n"
        "typedef struct %s_tensor {\n"
        "    char name[%" PRId64 "];\n"
        "    char type[5]; /* \"f32\", \"i64\" and so on */\n"
        "    int32_t rank, shape[%" PRId64 "];\n"
        "    size_t offset, bytes; /* in the struct */\n"
        "} %s_tensor;\n\n"
        "#define %s_TENSOR_COUNT %zu\n"
        "extern const %s_tensor %s_tensors[%s_TENSOR_COUNT];\n\n",
        name, longest_name + 1, highest_rank, name, prefix, count, name, name, prefix);
    wf_print(out, text,
             "/* Passes those variables to `put`, a part at a time. On a little-endian processor "
             "the parts\n * make up a safetensors file, which Weft and PyTorch load. */\n"
             "void %s_save(const %s *model,\n"
             "    void (*put)(void *context, const void *bytes, size_t count), void *context);\n\n",
             name, name);
}

static void declare_functions(wf_generator *out, wf_text *text) {
    const char *name = out->name;
    const wf_extras extras = wf_extras_of(out);
    wf_print(out, text,
             "/* Call this first. It gives the variables the values that they had when this file "
             "was written. */\nvoid %s_init(%s *model);\n\n",
             name, name);
    for (size_t i = 0; i < out->entry_count; i++)
        declare_entry(out, text, &out->entries[i]);
    if (extras.carries_state)
        wf_print(out, text,
                 "/* Starts a new stream: the state that is carried between calls becomes zeros. "
                 "*/\nvoid %s_reset(%s *model);\n\n",
                 name, name);
    if (extras.has_learning_rate)
        wf_print(out, text,
                 "/* Sets the rate that any schedule multiplies. */\n"
                 "void %s_set_learning_rate(%s *model, double rate);\n\n",
                 name, name);
    if (extras.variables)
        declare_table(out, text, extras.variables);
}

void wf_write_header(wf_generator *out, wf_text *text) {
    wf_print(out, text,
             "/* Generated by Weft.\n *\n"
             " * Tensors are dense and row-major. An output may be NULL, or the memory of an "
             "input.\n"
             " * A function that returns an int gives 0 on success. If it finds bad data, such as "
             "a label\n"
             " * out of range, it gives the number of that step in the source, and changes no "
             "variable, no\n * carried state and no output. */\n"
             "#ifndef WEFT_GENERATED_%s_H\n#define WEFT_GENERATED_%s_H\n\n"
             "#include <stdint.h>\n#include <string.h>\n\n"
             "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n"
             "#define %s_BYTES %" PRIu64 " /* the size of the struct */\n"
             "#define %s_STACK_BYTES %d /* the most that a call needs */\n\n",
             out->name, out->name, out->macro_prefix, out->ram_bytes, out->macro_prefix,
             WF_STACK_BYTES);
    write_struct(out, text);
    declare_functions(out, text);
    wf_print(out, text, "#ifdef __cplusplus\n}\n#endif\n\n#endif\n");
}
