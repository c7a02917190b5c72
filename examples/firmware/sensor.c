#include "sensor.h"

#include <math.h>
#include <stdint.h>

float random_number(void) {
    static uint32_t state = 1;
    state = state * 1664525U + 1013904223U;
    return (float)(state >> 8) / (1 << 23) - 1;
}

void record_gesture(wearer who, int gesture, float window[AXES][SAMPLES]) {
    const float start = 3.14F * random_number(), strength = 1 + 0.3F * random_number();
    const float step = 0.4F * who.speed * (1 + 0.2F * random_number());
    const float tilt = who.tilt + 0.2F * random_number();
    for (int t = 0; t < SAMPLES; t++) {
        const float phase = start + step * (float)t;
        const float sine = strength * sinf(phase), cosine = strength * cosf(phase);
        const float motions[GESTURES][AXES] = {[SWIPE] = {sine, 0, 0},
                                               [LIFT] = {0, sine, 0},
                                               [CLOCKWISE] = {sine, cosine, 0},
                                               [ANTICLOCKWISE] = {cosine, sine, 0},
                                               [KNOCK] = {0, 0, sine}};
        const float *motion = motions[gesture];
        /* The band turns about the arm, which is the first axis. */
        window[0][t] = motion[0];
        window[1][t] = cosf(tilt) * motion[1] - sinf(tilt) * motion[2];
        window[2][t] = sinf(tilt) * motion[1] + cosf(tilt) * motion[2];
        for (int axis = 0; axis < AXES; axis++)
            window[axis][t] += 0.5F * random_number();
    }
}
