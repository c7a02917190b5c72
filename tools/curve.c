/* The loss curve as text, for the end of `weft train`. */
#include <inttypes.h>
#include <math.h>

#include "training.h"

enum { HEIGHT = 9, WIDTH = 56 };

/* The validation loss is NaN if no rows are held out. */
static double loss_of(const epoch_record *e, bool validates) {
    return validates ? e->validation.loss : e->training_loss;
}

/* On the straight line between the two epochs around that column. */
static double loss_at(const history *h, int column, bool validates) {
    const double place = (double)(h->epoch_count - 1) * column / (WIDTH - 1);
    const double before = loss_of(&h->epochs[(int64_t)place], validates);
    const double after = loss_of(&h->epochs[(int64_t)ceil(place)], validates);
    return before + (after - before) * (place - floor(place));
}

static void print_line(const history *h, double loss, double spacing) {
    char marks[WIDTH];
    int length = 0;
    for (int column = 0; column < WIDTH; column++) {
        const bool trains = fabs(loss_at(h, column, false) - loss) <= spacing / 2;
        const bool validates = fabs(loss_at(h, column, true) - loss) <= spacing / 2;
        marks[column] = " .o"[validates ? 2 : trains];
        length = trains || validates ? column + 1 : length;
    }
    printf("%10.4g |%.*s\n", loss, length, marks);
}

void print_curve(const history *h) {
    double least = INFINITY, most = -INFINITY;
    for (int64_t i = 0; i < 2 * h->epoch_count; i++) {
        least = fmin(least, loss_of(&h->epochs[i / 2], i % 2));
        most = fmax(most, loss_of(&h->epochs[i / 2], i % 2));
    }
    if (h->epoch_count < 2 || least == most)
        return;
    const double spacing = (most - least) / (HEIGHT - 1);
    printf("\n%10s   . training%s\n", "loss",
           isnan(h->epochs->validation.loss) ? "" : "   o validation");
    for (int line = HEIGHT - 1; line >= 0; line--)
        print_line(h, least + line * spacing, spacing);
    printf("%10s  1%*" PRId64 "\n\n", "epoch", WIDTH - 1, h->epoch_count);
}
