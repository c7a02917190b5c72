// A user's C++ program, which fills the structs that macros fill in C. It succeeds if it learns
// y = 2x + 1, and if Weft still sees a NaN although this project is built with -ffast-math.
#include <cstdio>
#include <cstring>
#include <memory>

#include <weft/weft.h>

static weft_tensor column(const float *data, int64_t rows) {
    return weft_tensor_view(data, WEFT_F32, {2, {rows, 1}}, WEFT_TENSOR_READ_ONLY);
}

static bool learns(weft_executor *executor, weft_graph *g) {
    weft_value *x = weft_input(g, "x", WEFT_F32, {2, {WEFT_ANY, 1}});
    weft_value *y = weft_input(g, "y", WEFT_F32, {2, {WEFT_ANY, 1}});
    weft_value *loss = weft_mse_loss(g, weft_nn_linear(g, "line", x, 1, nullptr), y, nullptr);
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.learning_rate = 0.1;
    weft_value *outputs[] = {loss, weft_sgd(g, loss, &sgd)};
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.check_finite = 1;
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, {outputs, 2}, &options);

    float inputs[] = {-1, 0, 1}, targets[] = {-1, 1, 3}, last = 1;
    if (weft_feed(plan, x, column(inputs, 3)) || weft_feed(plan, y, column(targets, 3)))
        return false;
    for (int step = 0; step < 200; step++)
        if (weft_run(plan))
            return false;
    if (weft_fetch(plan, loss, weft_tensor_view(&last, WEFT_F32, {}, 0)) || last > 1e-6F)
        return false;

    std::memset(inputs, 0xff, sizeof inputs); // NaN
    return !weft_feed(plan, x, column(inputs, 3)) && weft_run(plan) == WEFT_ERROR_DATA;
}

int main() {
    const std::unique_ptr<weft_graph, decltype(&weft_graph_free)> g(weft_graph_new(),
                                                                    weft_graph_free);
    const std::unique_ptr<weft_executor, decltype(&weft_executor_free)> executor(
        weft_executor_new(g.get(), nullptr), weft_executor_free);
    if (learns(executor.get(), g.get()))
        return 0;
    std::printf("It failed. %s\n", weft_last_error());
    return 1;
}
