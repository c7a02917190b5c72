/* A pendulum with a motor that is too weak to lift it, so it must be swung up. The constants are
 * those of Gymnasium's Pendulum-v1. */
#ifndef EXAMPLES_PENDULUM_H
#define EXAMPLES_PENDULUM_H

#include <stdint.h>

#define PENDULUM_TIME_STEP 0.05
#define PENDULUM_MOST_TORQUE 2.0

enum { PENDULUM_EPISODE = 200 }; /* steps */

typedef struct pendulum {
    float angle; /* from upright, in [-pi, pi] */
    float speed;
} pendulum;

/* Moves it on by one time step. Returns that step's cost, which is 0 when it rests upright. */
float swing(pendulum *p, float torque);

/* Uniform in [-bound, bound). The state may start as any number. */
float random_within(uint64_t *state, double bound);

#endif
