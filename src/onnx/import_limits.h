/* What a file may make an import spend. Each is far above what real models need, and together they
 * keep memory and time in proportion to the file's size. docs/onnx.md lists them. */
#ifndef WF_ONNX_IMPORT_LIMITS_H
#define WF_ONNX_IMPORT_LIMITS_H

#include <stdint.h>

enum {
    WF_ONNX_MAX_FILE_BYTES = INT32_MAX, /* that of any protocol buffer */
    WF_ONNX_MAX_NODES = 1 << 20,
    WF_ONNX_MAX_ENTRIES = 256, /* a node's attributes, or the keys of a tensor's external data */

    WF_ONNX_MAX_NESTING = 16, /* of subgraphs */
    /* Of subgraphs and forks together, and how often over the import may go through the model to
     * build the sides of forks: see branches.c. */
    WF_ONNX_MAX_DEPTH = 48,
    WF_ONNX_MAX_PASSES = 256,

    /* The parser joins the lists of a message that is given in several parts by copying them, so a
     * small file could take memory that grows with its square. */
    WF_ONNX_PARSER_BYTES = 1 << 20,
    WF_ONNX_PARSER_BYTES_PER_BYTE = 64,
    /* More for a model with functions, since a small file may call a layer hundreds of times. */
    WF_ONNX_PARSER_BYTES_FOR_CALLS = 1 << 25,

    /* Any number of tensors may read the same bytes, of the model or of a file beside it. */
    WF_ONNX_TENSOR_BYTES = 1 << 24,
    WF_ONNX_TENSOR_BYTES_PER_BYTE = 16,

    /* One of the file's nodes may become many of the graph's. These two each grow by
     * WF_ONNX_PER_NODE for each node of the file. */
    WF_ONNX_BUILT_NODES = 1 << 20,
    WF_ONNX_FOLDED_NODES = 1 << 14, /* no refusal: the plan computes the rest */
    WF_ONNX_PER_NODE = 16
};

#endif
