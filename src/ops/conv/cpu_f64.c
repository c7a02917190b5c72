/* Convolution in f64, by the definition. All three passes visit each x[p], y[i] and weight[t] for
 * which tap t of window i lies on position p, and add the product of two of them to the third. */
#include "base/require.h"
#include "ops/conv/cpu.h"

#include <string.h>

typedef struct plain_conv {
    const wf_conv *conv;
    wf_conv_pass pass;
    double *x, *y, *weight;
    const double *bias;
} plain_conv;

/* One window of one image, for one channel of y. */
static void visit_window(const plain_conv *job, int64_t image, int64_t row, int64_t column,
                         int64_t channel) {
    const wf_conv *conv = job->conv;
    const wf_window_axis *rows = &conv->window.rows, *columns = &conv->window.columns;
    const int64_t depth = conv->window.channels / conv->groups;
    const int64_t taps = rows->kernel * columns->kernel;
    const int64_t first_channel = channel / (conv->y_channels / conv->groups) * depth;
    const wf_span down = wf_taps_inside(rows, row), across = wf_taps_inside(columns, column);
    double *y = job->y + channel +
                ((image * rows->output + row) * columns->output + column) * conv->y_channels;
    for (int64_t i = down.begin; i < down.end; i++) {
        for (int64_t j = across.begin; j < across.end; j++) {
            const int64_t pixel =
                (image * rows->input + wf_window_position(rows, row, i)) * columns->input +
                wf_window_position(columns, column, j);
            double *x = job->x + pixel * conv->window.channels + first_channel;
            double *weight = job->weight + channel * depth * taps + i * columns->kernel + j;
            for (int64_t c = 0; c < depth; c++) {
                if (job->pass == WF_CONV_FORWARD)
                    *y += x[c] * weight[c * taps];
                else if (job->pass == WF_CONV_TRANSPOSE)
                    x[c] += *y * weight[c * taps];
                else
                    weight[c * taps] += *y * x[c];
            }
        }
    }
}

static void visit_plane(const plain_conv *job, int64_t image, int64_t channel) {
    for (int64_t row = 0; row < job->conv->window.rows.output; row++)
        for (int64_t column = 0; column < job->conv->window.columns.output; column++)
            visit_window(job, image, row, column, channel);
}

/* The forward or the transposed pass, for images [begin, end). */
static void visit_images(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const plain_conv *job = argument;
    const wf_window *window = &job->conv->window;
    const bool forward = job->pass == WF_CONV_FORWARD;
    const int64_t channels = forward ? job->conv->y_channels : window->channels;
    const int64_t count = channels * (forward ? window->rows.output * window->columns.output
                                              : window->rows.input * window->columns.input);
    for (int64_t image = begin; image < end; image++) {
        double *result = (forward ? job->y : job->x) + image * count;
        for (int64_t i = 0; i < count; i++)
            result[i] = job->bias ? job->bias[i % channels] : 0;
        for (int64_t channel = 0; channel < job->conv->y_channels; channel++)
            visit_plane(job, image, channel);
    }
}

/* The weights' gradient, for y's channels [begin, end). */
static void visit_filters(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const plain_conv *job = argument;
    const wf_window *window = &job->conv->window;
    const int64_t count =
        window->channels / job->conv->groups * window->rows.kernel * window->columns.kernel;
    for (int64_t channel = begin; channel < end; channel++) {
        memset(job->weight + channel * count, 0, (size_t)count * sizeof(double));
        for (int64_t image = 0; image < window->batch; image++)
            visit_plane(job, image, channel);
    }
}

void wf_cpu_conv_f64(const wf_cpu *cpu, const wf_conv *conv, wf_conv_pass pass, double *x,
                     double *y, double *weight, const double *bias) {
    WF_REQUIRE(conv->window.channels % conv->groups == 0 && conv->y_channels % conv->groups == 0);
    plain_conv job = {conv, pass, x, y, weight, bias};
    if (pass == WF_CONV_WEIGHTS)
        wf_parallel_for(cpu, conv->y_channels, 1, visit_filters, &job);
    else
        wf_parallel_for(cpu, conv->window.batch, 1, visit_images, &job);
}
