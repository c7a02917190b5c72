/* The WebAssembly module: what page.js calls. model.c writes network.h. */
#include <math.h>

#include "network.h"
#include "sizes.h"

#define EXPORTED(name) __attribute__((export_name(#name))) name

static network model;
static float points[BATCH][2], labels[BATCH], map[GRID][GRID];

int EXPORTED(batch_size)(void) {
    return BATCH;
}

int EXPORTED(grid_size)(void) {
    return GRID;
}

void EXPORTED(reset)(void) {
    network_init(&model);
}

void EXPORTED(set_point)(int index, float x, float y, float label) {
    points[index][0] = x;
    points[index][1] = y;
    labels[index] = label;
}

/* Takes one step on the points that were set, and returns their loss. */
float EXPORTED(train)(double rate) {
    float loss;
    network_set_learning_rate(&model, rate);
    return network_train(&model, points[0], labels, &loss) == 0 ? loss : NAN;
}

/* The probability of class 1 at the middle of each cell of a grid over [-1, 1]. */
const float *EXPORTED(compute_map)(void) {
    for (int row = 0; row < GRID; row++) {
        float cells[GRID][2];
        for (int column = 0; column < GRID; column++) {
            cells[column][0] = (2 * column + 1.0F) / GRID - 1;
            cells[column][1] = (2 * row + 1.0F) / GRID - 1;
        }
        network_run(&model, cells[0], map[row]);
    }
    return map[0];
}
