/* The parser copies all that it is given, and most of a file is weights. So it is given an outline:
 * the same message, in which each large tensor has the place of its raw bytes in the file, and not
 * the bytes. The importer reads those later, straight into the graph. */
#ifndef WF_ONNX_WIRE_OUTLINE_H
#define WF_ONNX_WIRE_OUTLINE_H

#include "io/file.h"

/* The caller releases `*bytes`, even after a failure. What is no valid message is passed on as it
 * is, for the parser to refuse. */
weft_status wf_onnx_outline(const wf_source *source, const weft_allocator *allocator,
                            uint8_t **bytes, size_t *size);

/* The error for a file that the parser has refused. The parser gives no reason, but a walk over the
 * outermost fields tells the usual ones apart. */
weft_status wf_onnx_explain_damage(const wf_source *source);

#endif
