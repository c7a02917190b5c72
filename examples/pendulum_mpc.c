/* Model-predictive control. A network learns how a pendulum moves. Then, at each step, L-BFGS
 * improves a plan of torques by differentiating a simulation made of that network, and the first
 * torque is applied. */
#include <math.h>
#include <stdio.h>

#include <weft/weft.h>

#include "common/complain.h"
#include "common/pendulum.h"

enum { SAMPLES = 256, WIDTH = 16, FITTING_RUNS = 10, HORIZON = 30 };

/* The change of speed in one step. All have one shape. */
static weft_value *learnt_push(weft_graph *g, weft_value *angle, weft_value *speed,
                               weft_value *torque) {
    const weft_values features = WEFT_VALUES(weft_sin(g, angle), weft_cos(g, angle),
                                             weft_mul_scalar(g, speed, 0.125), torque);
    weft_sharing_begin(g);
    weft_value *h = weft_nn_linear(g, "hidden", weft_stack(g, features, -1), WIDTH, NULL);
    weft_value *push = weft_nn_linear(g, "push", weft_tanh(g, h), 1, NULL);
    weft_sharing_end(g);
    return weft_squeeze(g, push, -1);
}

/* The network's error on random pushes of the real pendulum. */
static weft_value *model_error(weft_graph *g) {
    float angles[SAMPLES], speeds[SAMPLES], torques[SAMPLES], pushes[SAMPLES];
    uint64_t seed = 1;
    for (int i = 0; i < SAMPLES; i++) {
        angles[i] = random_within(&seed, M_PI);
        speeds[i] = random_within(&seed, 6.5);
        torques[i] = random_within(&seed, PENDULUM_MOST_TORQUE);
        pendulum p = {angles[i], speeds[i]};
        swing(&p, torques[i]);
        pushes[i] = p.speed - speeds[i];
    }
    weft_value *predicted = learnt_push(g, weft_constant(g, WEFT_TENSOR(angles, SAMPLES)),
                                        weft_constant(g, WEFT_TENSOR(speeds, SAMPLES)),
                                        weft_constant(g, WEFT_TENSOR(torques, SAMPLES)));
    return weft_mse_loss(g, predicted, weft_constant(g, WEFT_TENSOR(pushes, SAMPLES)), NULL);
}

typedef struct controller {
    weft_value *angle, *speed; /* inputs */
    weft_value *improve;       /* an update of the plan */
    weft_value *torque;        /* the plan's first */
    weft_value *advance;       /* an update that drops that one */
} controller;

/* What the torques would cost, by the network's account. */
static weft_value *simulate(weft_graph *g, const controller *c, weft_value *torques) {
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *angle = weft_loop_carry(loop, c->angle), *speed = weft_loop_carry(loop, c->speed);
    weft_value *torque = weft_loop_slice(loop, torques, 0);
    weft_value *new_speed = weft_add(g, speed, learnt_push(g, angle, speed, torque));
    weft_value *new_angle = weft_add(g, angle, weft_mul_scalar(g, new_speed, PENDULUM_TIME_STEP));
    weft_value *effort = weft_add(g, weft_square(g, new_speed), weft_square(g, torque));
    weft_value *cost = weft_sub(g, weft_mul_scalar(g, effort, 0.01), weft_cos(g, new_angle));
    weft_loop_next(loop, angle, new_angle);
    weft_loop_next(loop, speed, new_speed);
    weft_loop_end(loop);
    return weft_sum(g, weft_loop_stacked(loop, cost, 0), NULL);
}

static controller build_controller(weft_graph *g) {
    controller c = {.angle = weft_input(g, "angle", WEFT_F32, WEFT_SCALAR_SHAPE),
                    .speed = weft_input(g, "speed", WEFT_F32, WEFT_SCALAR_SHAPE)};
    /* The sine keeps the torques within the motor's range, and never flattens out at its ends. */
    weft_value *plan =
        weft_parameter(g, "plan", WEFT_F32, WEFT_SHAPE(HORIZON), weft_init_fill(0.1));
    weft_value *torques = weft_mul_scalar(g, weft_sin(g, plan), PENDULUM_MOST_TORQUE);
    weft_lbfgs_options options = WEFT_LBFGS_DEFAULTS;
    options.name = "planner";
    options.parameters = WEFT_VALUES(plan);
    options.iterations = 10;
    options.history = 5;
    options.change_tolerance = 1e-5;
    c.improve = weft_lbfgs(g, simulate(g, &c, torques), &options);
    c.torque = weft_select(g, torques, 0, 0);
    c.advance = weft_assign(g, plan, weft_roll(g, plan, 0, -1));
    return c;
}

static bool fit(weft_executor *executor, weft_value *error, weft_value *update) {
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(error, update), NULL);
    float squared = 0;
    for (int run = 0; run < FITTING_RUNS; run++)
        if (weft_run(plan) || weft_fetch(plan, error, WEFT_SCALAR(&squared)))
            return complain("%s", weft_last_error());
    printf("the model predicts the speed to %.4f rad/s\n", sqrtf(squared));
    return true;
}

static bool control(weft_executor *executor, const controller *c) {
    weft_plan *think = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(c->improve), NULL);
    weft_plan *act = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(c->torque, c->advance), NULL);
    pendulum p = {.angle = (float)M_PI};
    for (int step = 1; step <= PENDULUM_EPISODE; step++) {
        float torque = 0;
        if (weft_feed(think, c->angle, WEFT_SCALAR(&p.angle)) ||
            weft_feed(think, c->speed, WEFT_SCALAR(&p.speed)) || weft_run(think) || weft_run(act) ||
            weft_fetch(act, c->torque, WEFT_SCALAR(&torque)))
            return complain("%s", weft_last_error());
        swing(&p, torque);
        if (step % 20 == 0)
            printf("%4.1f s: %6.3f rad from upright\n", step * PENDULUM_TIME_STEP, p.angle);
    }
    return fabsf(p.angle) < 0.05 || complain("the pendulum is not upright");
}

int main(void) {
    weft_graph *g = weft_graph_new();
    weft_value *error = model_error(g), *update = weft_lbfgs(g, error, NULL);
    const controller c = build_controller(g);
    weft_executor *executor = weft_executor_new(g, NULL);
    const bool succeeded = fit(executor, error, update) && control(executor, &c);
    weft_executor_free(executor);
    weft_graph_free(g);
    return !succeeded;
}
