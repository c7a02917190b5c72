#include "ops/quantize/dynamic_scale.h"
#include "support/op_case.h"

static weft_value *build_scale(op_build *b) {
    return wf_apply(b->graph, &wf_dynamic_scale_op, WEFT_VALUES(b->in[0]), NULL, b->out);
}

static void scale_reference(op_reference *r) {
    double below = 0, above = 0;
    for (int64_t i = 0; i < r->in[0].count; i++) {
        below = fmax(below, -r->in[0].data[i]);
        above = fmax(above, r->in[0].data[i]);
    }
    const double scale = below + above > 0 ? (below + above) / 255 : 1;
    *op_output(r, 0, WEFT_SCALAR_SHAPE) = scale;
    const double level = rint(below / scale);
    *op_output(r, 1, WEFT_SCALAR_SHAPE) = isnan(level) ? 0 : level;
    r->out[1].dtype = WEFT_U8;
}

static const op_excuse excuses[] = {{"The span is kept in f32, as ONNX defines.", OP_AT_LARGEST},
                                    {0}};

#define SCALE(name)                                                                                \
    name, build_scale, scale_reference, .dtypes = OP_TYPE(WEFT_F32), .flags = OP_NO_GRADIENT,      \
                                        .excuses = excuses, .inputs =

static const op_case scale_rows[] = {
    {SCALE("dynamic_scale"){{DIMS(3, 45), .low = -1, .high = 3}}},
    {SCALE("dynamic_scale_below_zero"){{DIMS(7), .low = -3, .high = -1}}},
    {SCALE("dynamic_scale_on_threads"){{DIMS(7, 5003), .low = -1, .high = 3}}},
};
OP_CASES(quantize, scale_rows)
