/* Convolution by its definition, in float64. */
#ifndef WF_TESTS_OPS_CONV_REFERENCE_H
#define WF_TESTS_OPS_CONV_REFERENCE_H

#include "support/image.h"
#include "support/test.h"

/* Zero stands for the default stride, dilation and groups. */
typedef struct conv_setup {
    int64_t stride[2], before[2], after[2], dilation[2], output_padding[2], groups;
    weft_padding_rule rule;
    bool channels_last, transposed;
} conv_setup;

weft_value *conv_build(weft_graph *graph, const conv_setup *setup, weft_value *source,
                       weft_value *weight, weft_value *bias);

/* `wide` is the side that the window slides over, and `narrow` has one pixel per window. */
typedef struct conv_problem {
    conv_setup setup;
    test_image wide, narrow, weight;
} conv_problem;

conv_problem conv_problem_of(const conv_setup *setup, weft_shape source, weft_shape weight);

typedef enum conv_operand { CONV_WIDE, CONV_NARROW, CONV_WEIGHT } conv_operand;

/* Adds to one operand the sum of the products of the other two. */
void conv_accumulate(const conv_problem *problem, double *const operands[3], conv_operand result);

#endif
