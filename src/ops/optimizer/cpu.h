/* The sweeps over all parameters that an optimizer makes. */
#ifndef WF_OPS_OPTIMIZER_CPU_H
#define WF_OPS_OPTIMIZER_CPU_H

#include "base/tensor.h"
#include "cpu/cpu.h"
#include "cpu/scalar.h"
#include "ops/optimizer/optimizer.h"

typedef struct wf_parameter_list {
    int64_t count;
    const weft_tensor *const *slots; /* WF_SLOTS for each parameter; NULL where it has none */
    const wf_parameter_setting *settings;
} wf_parameter_list;

/* Applies take_step() of formulas.h to each element of each parameter. A parameter's tensors must
 * all be dense and, but for a sparse gradient, of one shape, and a half-precision parameter must
 * have a master. */
void wf_cpu_update_parameters(const wf_cpu *cpu, const wf_parameter_list *parameters,
                              const wf_update_rule *rule);

/* Sets each accumulator to its gradient if `keep`, and otherwise to zero. */
void wf_cpu_set_accumulators(const wf_cpu *cpu, const wf_parameter_list *parameters, bool keep);

/* sqrt(sum(x * x)) over all elements of dense float tensors. `partials` has room for one norm for
 * each chunk of each tensor. */
enum { WF_NORM_CHUNK = 8192 };
double wf_cpu_global_norm(const wf_cpu *cpu, const weft_tensor *const *tensors, int64_t count,
                          double *partials);

/* A run of one parameter's elements, all f32 or all f64. */
typedef struct wf_update_span {
    int64_t count;
    void *weights;
    const void *gradients;
    void *moments[WF_MOMENTS];
    double learning_rate, weight_decay;
    /* LAMB's first pass, unless NULL: it updates the moments alone, and writes the directions
     * here. The second pass only moves the weights. */
    void *directions;
} wf_update_span;

/* Some entries of a sparse gradient. */
typedef struct wf_row_list {
    const int64_t *rows;
    int64_t count, limit;
} wf_row_list;

typedef struct wf_optimizer_kernels {
    void (*update)(const wf_update_rule *rule, const wf_update_span *span);
    /* The span is the parameter's row 0, with the gradient of the list's first entry. */
    void (*update_rows)(const wf_update_rule *rule, const wf_update_span *span, wf_row_list list);
    /* sum((zoom * x)^2) */
    double (*sum_of_squares)(weft_dtype dtype, const void *data, int64_t count, double zoom);
    /* Converts f16 or bf16 to f32, and `narrow` converts back. With `keep_matching`, an element of
     * `to` that already rounds to the one in `from` is kept: see WF_SLOT_MASTER. The kernels for
     * f64 have neither. */
    void (*widen)(float *to, weft_dtype dtype, const void *from, int64_t count, bool keep_matching);
    void (*narrow)(weft_dtype dtype, void *to, const float *from, int64_t count);
} wf_optimizer_kernels;

WF_DECLARE_TYPED_KERNELS(wf_optimizer_kernels, wf_optimizer_kernels);

#endif
