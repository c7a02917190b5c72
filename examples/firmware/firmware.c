/* Firmware that adapts to its owner, who wears the band turned and moves quickly. It asks for each
 * gesture a few times, and trains every layer on those. model.c writes gestures.h. */
#include <stdio.h>

#include "gestures.h"
#include "sensor.h"

enum { LESSONS = 4 * GESTURES, EPOCHS = 15, TRIALS = 40 * GESTURES };

static const wearer owner = {.tilt = 1.3F, .speed = 1.3F};
static gestures model; /* the weights, and all the memory that the model needs */
static float lessons[LESSONS][AXES][SAMPLES];

/* The gesture with the highest score, or -1 on failure. */
static int recognise(const float *window) {
    float scores[GESTURES];
    if (gestures_run(&model, window, scores) != 0)
        return -1;
    int best = 0;
    for (int gesture = 1; gesture < GESTURES; gesture++)
        best = scores[gesture] > scores[best] ? gesture : best;
    return best;
}

/* On gestures that the model has never seen. */
static int percent_recognised(wearer who) {
    int right = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        float window[AXES][SAMPLES];
        record_gesture(who, trial % GESTURES, window);
        right += recognise(window[0]) == trial % GESTURES;
    }
    return 100 * right / TRIALS;
}

/* Returns 0 on success. */
static int adapt(void) {
    for (int i = 0; i < LESSONS; i++)
        record_gesture(owner, i % GESTURES, lessons[i]);
    for (int step = 0; step < EPOCHS * LESSONS; step++) {
        const int32_t label = step % GESTURES;
        if (gestures_train(&model, lessons[step % LESSONS][0], &label, NULL) != 0)
            return 1;
    }
    return 0;
}

int main(void) {
    gestures_init(&model);
    printf("The model takes %d bytes of RAM.\n", GESTURES_BYTES);
    printf("Worn straight: %d%% recognised.\n",
           percent_recognised((wearer){.tilt = 0, .speed = 1}));
    printf("Worn by its owner: %d%%.\n", percent_recognised(owner));
    if (adapt() != 0) {
        printf("Training failed.\n");
        return 1;
    }
    printf("After learning from %d gestures: %d%%.\n", LESSONS, percent_recognised(owner));
    return 0;
}
