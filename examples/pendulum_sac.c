/* Soft actor-critic learns to swing a pendulum up from its costs alone. Two critics estimate what
 * an action is worth, and the actor seeks actions that are worth much and yet stay random. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include <weft/weft.h>

#include "common/complain.h"
#include "common/pendulum.h"

enum { EPISODES = 40, STEPS = EPISODES * PENDULUM_EPISODE, BATCH = 128, WIDTH = 64 };

/* A row of the replay memory. A view is the cosine and sine of the angle, and the speed. */
enum { VIEW = 3, BEFORE = 0, ACTION = VIEW, REWARD, AFTER, ROW = AFTER + VIEW };

static const double discount = 0.98, temperature = 0.1, rate = 2e-3, target_decay = 0.99;

/* Calls with one scope and name share their weights. */
static weft_value *network(weft_graph *g, const char *scope, const char *name, weft_value *x,
                           int64_t outputs) {
    weft_sharing_begin(g);
    weft_scope_begin(g, scope);
    weft_scope_begin(g, name);
    x = weft_relu(g, weft_nn_linear(g, "fc1", x, WIDTH, NULL));
    x = weft_relu(g, weft_nn_linear(g, "fc2", x, WIDTH, NULL));
    x = weft_nn_linear(g, "head", x, outputs, NULL);
    weft_scope_end(g);
    weft_scope_end(g);
    weft_sharing_end(g);
    return x;
}

static weft_value *columns(weft_graph *g, weft_value *rows, int64_t first, int64_t count) {
    return weft_slice(g, rows, 1, first, first + count, 1);
}

/* The action is tanh(u) for a normal u. Up to a constant, its log-density is
 * -noise^2 / 2 - log(deviation) + 2 log cosh u, where log cosh u is softplus(2 u) - u - log 2. */
static weft_value *draw_action(weft_graph *g, weft_value *views, weft_value **log_density) {
    weft_value *both = network(g, "actor", "policy", views, 2), *mean = columns(g, both, 0, 1);
    weft_value *log_deviation = weft_clamp(g, columns(g, both, 1, 1), -5, 2);
    weft_value *noise = weft_random_normal_like(g, mean, 0, 1);
    weft_value *u = weft_add(g, mean, weft_mul(g, noise, weft_exp(g, log_deviation)));
    weft_value *log_cosh = weft_sub(g, weft_softplus(g, weft_mul_scalar(g, u, 2)), u);
    weft_value *normal = weft_add(g, weft_mul_scalar(g, weft_square(g, noise), 0.5), log_deviation);
    *log_density = weft_sub(g, weft_mul_scalar(g, log_cosh, 2), normal);
    return weft_tanh(g, u);
}

/* Both critics' estimates, as two columns. */
static weft_value *worth(weft_graph *g, const char *scope, weft_value *views, weft_value *actions) {
    weft_value *x = weft_concat(g, WEFT_VALUES(views, actions), 1);
    weft_value *first = network(g, scope, "first", x, 1);
    return weft_concat(g, WEFT_VALUES(first, network(g, scope, "second", x, 1)), 1);
}

/* The lower estimate for an action that the actor draws, with a bonus for its randomness. */
static weft_value *soft_value(weft_graph *g, const char *scope, weft_value *views) {
    weft_value *log_density, *action = draw_action(g, views, &log_density);
    weft_value *lower = weft_min(g, worth(g, scope, views, action), WEFT_AXES_KEPT(1));
    return weft_sub(g, lower, weft_mul_scalar(g, log_density, temperature));
}

/* Adam, for the parameters in the scope. */
static weft_value *train_only(weft_graph *g, const char *scope, weft_value *loss) {
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.parameters = weft_parameters_in(g, scope);
    weft_adam_options adam = WEFT_ADAM_DEFAULTS;
    adam.training = &training;
    adam.learning_rate = rate;
    return weft_adam(g, loss, &adam);
}

static weft_value *build_learning(weft_graph *g, weft_value *rows) {
    weft_value *before = columns(g, rows, BEFORE, VIEW);
    weft_value *future = soft_value(g, "target", columns(g, rows, AFTER, VIEW));
    weft_value *goal =
        weft_add(g, columns(g, rows, REWARD, 1), weft_mul_scalar(g, future, discount));
    weft_value *error = weft_sub(g, worth(g, "critic", before, columns(g, rows, ACTION, 1)), goal);
    weft_value *critics = train_only(g, "critic", weft_mean(g, weft_square(g, error), NULL));
    weft_value *actor =
        train_only(g, "actor", weft_neg(g, weft_mean(g, soft_value(g, "critic", before), NULL)));
    weft_value *targets = weft_moving_average(g, critics, "critic", "target", target_decay);
    return weft_group(g, WEFT_VALUES(actor, targets));
}

typedef struct agent {
    weft_value *view, *action, *rows;
    weft_plan *act, *learn;
    uint64_t seed;
    int64_t steps;
    float memory[STEPS][ROW];
} agent;

static void look(pendulum p, float *view) {
    view[0] = cosf(p.angle);
    view[1] = sinf(p.angle);
    view[2] = p.speed / 4;
}

/* Acts, remembers what followed, and learns from a random batch of memories. */
static bool take_step(agent *a, pendulum *p, double *cost) {
    float *row = a->memory[a->steps++], batch[BATCH][ROW];
    look(*p, row + BEFORE);
    if (weft_feed(a->act, a->view, WEFT_TENSOR(row + BEFORE, 1, VIEW)) || weft_run(a->act) ||
        weft_fetch(a->act, a->action, WEFT_TENSOR(row + ACTION, 1, 1)))
        return false;
    row[REWARD] = -swing(p, row[ACTION] * (float)PENDULUM_MOST_TORQUE);
    look(*p, row + AFTER);
    *cost -= row[REWARD];
    for (int i = 0; i < BATCH; i++) {
        const int64_t earlier = (int64_t)fabsf(random_within(&a->seed, (double)a->steps));
        memcpy(batch[i], a->memory[earlier % a->steps], sizeof batch[i]);
    }
    return !weft_feed(a->learn, a->rows, WEFT_TENSOR(&batch[0][0], BATCH, ROW)) &&
           !weft_run(a->learn);
}

/* An agent that does nothing pays about 1,200 an episode, and a good one under 200. */
static bool practise(agent *a) {
    double cost = 0;
    for (int episode = 0; episode < EPISODES; episode++) {
        pendulum p = {.angle = random_within(&a->seed, M_PI)};
        cost = episode % 10 ? cost : 0;
        for (int step = 0; step < PENDULUM_EPISODE; step++)
            if (!take_step(a, &p, &cost))
                return complain("%s", weft_last_error());
        if (episode % 10 == 9)
            printf("episodes %d to %d: mean cost %.0f\n", episode - 8, episode + 1, cost / 10);
    }
    return cost / 10 < 400 || complain("the agent has not learnt to swing the pendulum up");
}

int main(void) {
    static agent a;
    weft_graph *g = weft_graph_new();
    weft_value *unused;
    a.view = weft_input(g, "view", WEFT_F32, WEFT_SHAPE(1, VIEW));
    a.rows = weft_input(g, "rows", WEFT_F32, WEFT_SHAPE(BATCH, ROW));
    a.action = draw_action(g, a.view, &unused);
    weft_value *update = build_learning(g, a.rows);
    weft_executor *executor = weft_executor_new(g, NULL);
    a.act = weft_compile(executor, WEFT_INFER, WEFT_VALUES(a.action), NULL);
    a.learn = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL);
    const bool succeeded = practise(&a);
    weft_executor_free(executor);
    weft_graph_free(g);
    return !succeeded;
}
