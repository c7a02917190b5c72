/* Prints the words that saved graphs are written in, as lines of graphs.txt. */
#include <stdio.h>

#include "formats/model.h"

static void print_op(const weft_op *op) {
    static const char *const types[] = {[WEFT_ATTRIBUTE_INT] = "int",
                                        [WEFT_ATTRIBUTE_FLOAT] = "float",
                                        [WEFT_ATTRIBUTE_INTS] = "ints"};
    printf("op %s required inputs: at most %d\n", op->name, op->min_inputs);
    printf("op %s inputs: at least %d\n", op->name, op->max_inputs);
    printf("op %s outputs: at least %d\n", op->name, op->output_count);
    for (const weft_attribute *field = op->attributes; field && field->name; field++)
        printf("op %s attribute %s: %s\n", op->name, field->name, types[field->type]);
}

static void print_words(const char *kind, const char *const *words) {
    for (int i = 0; words[i]; i++)
        if (*words[i])
            printf("%s %s: %d\n", kind, words[i], i);
}

int main(void) {
    for (size_t i = 0; wf_storable_op_at(i); i++)
        print_op(wf_storable_op_at(i));

    print_words("role", wf_role_words);
    print_words("initializer", wf_initializer_words);
    for (int dtype = WEFT_F32; weft_dtype_size((weft_dtype)dtype); dtype++)
        printf("dtype %s: %d\n", wf_safetensors_dtype_name((weft_dtype)dtype), dtype);
    return 0;
}
