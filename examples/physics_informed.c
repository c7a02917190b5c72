/* A physics-informed network: it learns the motion of a damped spring,
 *
 *     u'' + 2 DAMPING u' + STIFFNESS u = 0,   u(0) = 1,   u'(0) = 0,
 *
 * from the equation alone, with no samples of u. The loss holds the network's second derivative by
 * its input, and the optimizer differentiates that once more, by the weights. */
#include <math.h>
#include <stdio.h>

#include <weft/weft.h>

#include "common/flags.h"
#include "common/progress.h"

enum { POINTS = 64, WIDTH = 32, CHECKED_POINTS = 101 };
static const double DAMPING = 1, STIFFNESS = 64, TOLERANCE = 0.02;

static double exact_solution(double t) {
    const double frequency = sqrt(STIFFNESS - DAMPING * DAMPING);
    return exp(-DAMPING * t) * (cos(frequency * t) + DAMPING / frequency * sin(frequency * t));
}

/* u = 1 + t^2 network(t) meets both initial conditions, whatever the weights are. */
static weft_value *solution(weft_graph *g, weft_value *t) {
    weft_value *x = weft_add_scalar(g, weft_mul_scalar(g, t, 6), -3);
    x = weft_tanh(g, weft_nn_linear(g, "fc1", x, WIDTH, NULL));
    x = weft_tanh(g, weft_nn_linear(g, "fc2", x, WIDTH, NULL));
    x = weft_mul_scalar(g, weft_nn_linear(g, "head", x, 1, NULL), 10);
    return weft_add_scalar(g, weft_mul(g, weft_square(g, t), x), 1);
}

/* t and u are [POINTS, 1], and each row of u depends on its own row of t alone. In one dimension
 * the Laplacian is the second derivative. */
static weft_value *equation_loss(weft_graph *g, weft_value *t) {
    weft_value *u = solution(g, t);
    weft_value *velocity = weft_squeeze(g, weft_batch_jacobian(g, u, t), -1);
    weft_value *acceleration = weft_laplacian(g, u, t);
    weft_value *forces =
        weft_add(g, weft_mul_scalar(g, velocity, 2 * DAMPING), weft_mul_scalar(g, u, STIFFNESS));
    return weft_mean(g, weft_square(g, weft_add(g, acceleration, forces)), NULL);
}

/* Each step draws new times from [0, 1), so the plan has no inputs. */
static bool train(weft_graph *g, weft_executor *executor, int64_t steps) {
    weft_schedule cosine = WEFT_SCHEDULE_DEFAULTS;
    cosine.kind = WEFT_SCHEDULE_COSINE;
    cosine.total_steps = steps;
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.schedule = &cosine;
    training.max_gradient_norm = 1;
    weft_adam_options adam = WEFT_ADAM_DEFAULTS;
    adam.training = &training;
    adam.learning_rate = 1e-2;
    weft_value *times = weft_random_uniform(g, WEFT_F32, WEFT_SHAPE(POINTS, 1), 0, 1);
    weft_value *loss = equation_loss(g, times);
    weft_value *update = weft_adam(g, loss, &adam);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(loss, update), NULL);

    progress bar = progress_begin(0, steps);
    float number = 0;
    while (bar.step < steps && !weft_run(plan) && !weft_fetch(plan, loss, WEFT_SCALAR(&number)))
        progress_step(&bar, number, POINTS);
    progress_break(&bar);
    return plan && bar.step == steps;
}

static bool compare(weft_graph *g, weft_executor *executor, double *largest_error) {
    float times[CHECKED_POINTS], learned[CHECKED_POINTS];
    for (int i = 0; i < CHECKED_POINTS; i++)
        times[i] = (float)i / (CHECKED_POINTS - 1);
    weft_sharing_begin(g); /* the same layers, on other times */
    weft_value *u = solution(g, weft_constant(g, WEFT_TENSOR(times, CHECKED_POINTS, 1)));
    weft_sharing_end(g);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(u), NULL);
    if (weft_run(plan) || weft_fetch(plan, u, WEFT_TENSOR(learned, CHECKED_POINTS, 1)))
        return false;
    printf("   t  learned    exact\n");
    for (int i = 0; i < CHECKED_POINTS; i++) {
        const double error = fabs(learned[i] - exact_solution(times[i]));
        *largest_error = error <= *largest_error ? *largest_error : error;
        if (i % 10 == 0)
            printf("%4.1f  %7.4f  %7.4f\n", times[i], learned[i], exact_solution(times[i]));
    }
    printf("largest error %.4f\n", *largest_error);
    return true;
}

int main(int argc, char **argv) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    int64_t steps = 3000, seed = 0;
    parse_flags(argc, argv, "Solves a differential equation with a network. Fails if it is off.",
                (flag[]){{"steps", "of training", .count = &steps},
                         {"device", "cpu, cuda:N or auto", .text = &options.device},
                         {"threads", "0 is one per CPU", .count = &options.threads},
                         {"seed", "for the first weights and the times", .count = &seed},
                         {0}});
    options.seed = (uint64_t)seed;
    weft_graph *g = weft_graph_new();
    weft_executor *executor = weft_executor_new(g, &options);
    double largest_error = 0;
    const bool ran = train(g, executor, steps) && compare(g, executor, &largest_error);
    if (!ran)
        (void)fprintf(stderr, "%s\n", weft_last_error());
    weft_executor_free(executor);
    weft_graph_free(g);
    return !(ran && largest_error <= TOLERANCE);
}
