/* With WEFT_ONNX=OFF, the ONNX functions only say so. Programs that also read other formats, such
 * as the command, then link as they are. */
#include <weft/onnx.h>
#include <weft/onnx_export.h>

#include "graph/graph.h"

#ifdef WF_WITHOUT_ONNX
static weft_status refuse(void) {
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "this build of Weft has no ONNX: configure it with -DWEFT_ONNX=ON");
}

static const weft_model *refuse_import(weft_graph *graph) {
    if (weft_graph_status(graph) == WEFT_OK) {
        refuse();
        wf_graph_failed(graph);
    }
    return NULL;
}

const weft_model *weft_import_onnx(weft_graph *graph, const char *path,
                                   const weft_onnx_options *options) {
    (void)path, (void)options;
    return refuse_import(graph);
}

const weft_model *weft_import_onnx_from_memory(weft_graph *graph, const void *bytes, size_t size,
                                               const weft_onnx_options *options) {
    (void)bytes, (void)size, (void)options;
    return refuse_import(graph);
}

weft_status weft_export_onnx(weft_executor *executor, const weft_model *model, const char *path,
                             const weft_export_onnx_options *options) {
    (void)executor, (void)model, (void)path, (void)options;
    return refuse();
}

weft_status weft_export_onnx_to_memory(weft_executor *executor, const weft_model *model,
                                       void *bytes, size_t capacity, size_t *size) {
    (void)executor, (void)model, (void)bytes, (void)capacity, (void)size;
    return refuse();
}
#endif
