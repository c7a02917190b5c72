/* From bytes to the file's messages. */
#include <inttypes.h>
#include <string.h>

#include "onnx/importer.h"
#include "onnx/wire/outline.h"

typedef struct parser_memory {
    wf_region *region;
    uint64_t allowed, asked;
    bool ran_out;
} parser_memory;

static void *allocate(void *context, size_t bytes) {
    parser_memory *memory = context;
    memory->asked += bytes;
    if (memory->asked > memory->allowed)
        return NULL;
    void *piece = wf_region_allocate(memory->region, bytes, 1);
    memory->ran_out |= !piece;
    return piece;
}

static void leave_to_the_region(void *context, void *piece) {
    (void)context;
    (void)piece;
}

bool wf_onnx_is_standard(const char *domain) {
    return !domain[0] || strcmp(domain, "ai.onnx") == 0;
}

/* A model that only calls functions may leave it to them to name ONNX's own opset. */
weft_status wf_onnx_note_opsets(wf_onnx_importer *importer, WfOnnx__Opset *const *opsets,
                                size_t count) {
    const bool is_known = importer->opset != 0;
    for (size_t i = 0; i < count && !is_known; i++)
        if (wf_onnx_is_standard(opsets[i]->domain))
            importer->opset = opsets[i]->version;
    if (importer->opset > WF_FURTHEST_OPSET)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "it has opset %" PRId64 ", and Weft knows the ops only up to opset %d",
                       importer->opset, WF_NEWEST_OPSET);
    return WEFT_OK;
}

static void report_metadata(const weft_onnx_options *options, const WfOnnx__Model *model) {
    for (size_t i = 0; options->report_metadata && i < model->n_metadata; i++)
        options->report_metadata(options->user_data, model->metadata[i]->key,
                                 model->metadata[i]->value);
}

static weft_status take_model(wf_onnx_importer *importer, const WfOnnx__Model *model) {
    if (!model->graph || model->n_opsets == 0)
        return wf_fail(WEFT_ERROR_FORMAT, "it has no %s, so it is truncated or not an ONNX model",
                       model->graph ? "opset" : "graph");
    if (model->graph->n_nodes > WF_ONNX_MAX_NODES)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "it has %zu nodes, over the limit of %d",
                       model->graph->n_nodes, WF_ONNX_MAX_NODES);
    report_metadata(&importer->options, model);
    importer->main = model->graph;
    importer->is_from_pytorch = strcmp(model->producer, "pytorch") == 0;
    importer->functions = model->functions;
    importer->function_count = model->n_functions;
    importer->parser_bytes_left += model->n_functions ? WF_ONNX_PARSER_BYTES_FOR_CALLS : 0;
    return wf_onnx_note_opsets(importer, model->opsets, model->n_opsets);
}

weft_status wf_onnx_spend_parser_bytes(wf_onnx_importer *importer, uint64_t bytes) {
    if (bytes > importer->parser_bytes_left)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "reading it would take over the limit of %d times its size in memory",
                       WF_ONNX_PARSER_BYTES_PER_BYTE);
    importer->parser_bytes_left -= bytes;
    return WEFT_OK;
}

/* Sets `message` to NULL if the bytes are not one of that kind. */
static weft_status unpack(wf_onnx_importer *importer, const ProtobufCMessageDescriptor *kind,
                          ProtobufCBinaryData bytes, ProtobufCMessage **message) {
    parser_memory memory = {.region = &importer->region, .allowed = importer->parser_bytes_left};
    ProtobufCAllocator allocator = {allocate, leave_to_the_region, &memory};
    *message = protobuf_c_message_unpack(kind, &allocator, bytes.len, bytes.data);
    return memory.ran_out ? WEFT_ERROR_MEMORY : wf_onnx_spend_parser_bytes(importer, memory.asked);
}

static weft_status parse_bytes(wf_onnx_importer *importer, const uint8_t *bytes, size_t size) {
    importer->parser_bytes_left =
        importer->source->size * WF_ONNX_PARSER_BYTES_PER_BYTE + WF_ONNX_PARSER_BYTES;
    ProtobufCMessage *model;
    WF_TRY(unpack(importer, &wf_onnx__model__descriptor,
                  (ProtobufCBinaryData){size, (uint8_t *)bytes}, &model));
    return model ? take_model(importer, (WfOnnx__Model *)model)
                 : wf_onnx_explain_damage(importer->source);
}

weft_status wf_onnx_parse_subgraph(wf_onnx_importer *importer, const WfOnnx__Attribute *attribute,
                                   WfOnnx__Graph **graph) {
    ProtobufCMessage *message;
    WF_TRY(unpack(importer, &wf_onnx__graph__descriptor, attribute->graph, &message));
    *graph = (WfOnnx__Graph *)message;
    return message
               ? WEFT_OK
               : wf_fail(WEFT_ERROR_FORMAT,
                         "it is damaged: the bytes of the subgraph %s are no valid protocol buffer",
                         attribute->name);
}

weft_status wf_onnx_parse_function(wf_onnx_importer *importer, const ProtobufCBinaryData *bytes,
                                   WfOnnx__Function **function) {
    ProtobufCMessage *message;
    WF_TRY(unpack(importer, &wf_onnx__function__descriptor, *bytes, &message));
    *function = (WfOnnx__Function *)message;
    return message ? WEFT_OK
                   : wf_fail(WEFT_ERROR_FORMAT,
                             "it is damaged: the bytes of a function are no valid protocol buffer");
}

weft_status wf_onnx_parse(wf_onnx_importer *importer, const wf_source *source) {
    if (source->size == 0)
        return wf_fail(WEFT_ERROR_FORMAT, "it is empty");
    if (source->size > WF_ONNX_MAX_FILE_BYTES)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "it is over the limit of 2 GiB: store its weights as external data");
    importer->file_bytes = source->size;
    importer->source = source;
    uint8_t *bytes;
    size_t size;
    weft_status status = wf_onnx_outline(source, &importer->graph->allocator, &bytes, &size);
    if (status == WEFT_OK)
        status = parse_bytes(importer, bytes, size);
    wf_release(&importer->graph->allocator, bytes);
    return status;
}
