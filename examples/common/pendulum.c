#include "pendulum.h"

#include <math.h>

float swing(pendulum *p, float torque) {
    const double most_speed = 8;
    const double cost = p->angle * p->angle + 0.1 * p->speed * p->speed + 0.001 * torque * torque;
    const double speed = p->speed + (15 * sinf(p->angle) + 3 * torque) * PENDULUM_TIME_STEP;
    p->speed = (float)fmax(-most_speed, fmin(speed, most_speed));
    p->angle = (float)remainder(p->angle + p->speed * PENDULUM_TIME_STEP, 2 * M_PI);
    return (float)cost;
}

float random_within(uint64_t *state, double bound) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (float)(((double)(*state >> 11) * 0x1p-52 - 1) * bound);
}
