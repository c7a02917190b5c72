/* Weft builds a computation as a graph, differentiates it, and runs it on a CPU or a GPU. This
 * program fits the line y = 2x + 1, and prints its prediction for x = 10:
 *
 *     #include <stdio.h>
 *     #include <weft/weft.h>
 *
 *     int main(void) {
 *         // A graph describes the computation. Building it computes nothing.
 *         weft_graph *g = weft_graph_new();
 *         weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 1));
 *         weft_value *y = weft_input(g, "y", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 1));
 *         weft_value *guess = weft_nn_linear(g, "line", x, 1, NULL);
 *
 *         // An optimizer adds the backward pass, and returns the update of the weights.
 *         weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
 *         sgd.learning_rate = 0.1;
 *         weft_value *update = weft_sgd(g, weft_mse_loss(g, guess, y, NULL), &sgd);
 *
 *         // An executor holds the weights. Each plan computes only the values listed for it.
 *         weft_executor *executor = weft_executor_new(g, NULL);
 *         weft_plan *train = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL);
 *         weft_plan *predict = weft_compile(executor, WEFT_INFER, WEFT_VALUES(guess), NULL);
 *
 *         // Feed, run and fetch. Each gives 0 on success, and reports any earlier mistake too.
 *         float xs[] = {0, 1, 2}, ys[] = {1, 3, 5}, question = 10, answer = 0;
 *         bool failed = weft_feed(train, x, WEFT_TENSOR(xs, 3, 1)) ||
 *                       weft_feed(train, y, WEFT_TENSOR(ys, 3, 1));
 *         for (int step = 0; step < 500 && !failed; step++)
 *             failed = weft_run(train);
 *         failed = failed || weft_feed(predict, x, WEFT_TENSOR(&question, 1, 1)) ||
 *                  weft_run(predict) || weft_fetch(predict, guess, WEFT_TENSOR(&answer, 1, 1));
 *         if (failed)
 *             fprintf(stderr, "%s\n", weft_last_error());
 *         else
 *             printf("%.1f\n", answer); // 21.0
 *
 *         weft_executor_free(executor); // and its plans
 *         weft_graph_free(g);
 *         return failed;
 *     }
 *
 * This header includes all the others but weft/distributed.h, which has a library of its own.
 * weft/base.h gives the rules for errors, ownership and threads that every call follows. */
#ifndef WEFT_WEFT_H
#define WEFT_WEFT_H

#include <weft/attention.h>
#include <weft/autodiff.h>
#include <weft/base.h>
#include <weft/checkpoint.h>
#include <weft/control.h>
#include <weft/conv.h>
#include <weft/data.h>
#include <weft/defaults.h>
#include <weft/dlpack.h>
#include <weft/elementwise.h>
#include <weft/executor.h>
#include <weft/finetune.h>
#include <weft/generate.h>
#include <weft/gradient_check.h>
#include <weft/graph.h>
#include <weft/indexing.h>
#include <weft/init.h>
#include <weft/kv_cache.h>
#include <weft/layout.h>
#include <weft/linalg.h>
#include <weft/loss.h>
#include <weft/matmul.h>
#include <weft/metrics.h>
#include <weft/model.h>
#include <weft/nn.h>
#include <weft/norm.h>
#include <weft/onnx.h>
#include <weft/onnx_export.h>
#include <weft/op.h>
#include <weft/optim.h>
#include <weft/pooling.h>
#include <weft/precision.h>
#include <weft/quantize.h>
#include <weft/random.h>
#include <weft/reduce.h>
#include <weft/selection.h>
#include <weft/signal.h>
#include <weft/softmax.h>
#include <weft/state.h>
#include <weft/tangent.h>
#include <weft/tensor.h>
#include <weft/tokenizer.h>
#include <weft/vmap.h>

#endif
