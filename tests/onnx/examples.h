/* Small models that give y from x = [[1, 2, 3], [4, 5, 6]], and together use every op. */
#ifndef WF_TESTS_ONNX_EXAMPLES_H
#define WF_TESTS_ONNX_EXAMPLES_H

#include "onnx/model_file.h"

typedef struct example {
    int opset;
    const char *nodes;
    weft_shape shape;
    double elements[12];
} example;

extern const example examples[];
extern const size_t example_count;

/* With an f32 input "x" of that shape, and the output "y". */
model_file *example_file(int opset, const char *nodes, weft_shape shape);

#endif
