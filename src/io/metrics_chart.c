/* Draws a log of metrics as SVG. Coordinates are whole numbers, in tenths of a pixel. */
#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/writer.h"
#include "io/file.h"
#include "io/metrics.h"
#include "io/number_text.h"

enum { WIDTH = 7200, HEIGHT = 3000, LEFT = 800, RIGHT = 6900, TOP = 450, BOTTOM = 2500 };

/* Keeps differences, and the ticks beyond the data, finite. */
#define LARGEST 1e300

/* From tick number `first` to `last`, where tick i stands for i * spacing. */
typedef struct axis {
    double spacing, first, last;
} axis;

static axis axis_over(double low, double high, double least_spacing) {
    if (low > high) /* no finite numbers */
        low = high = 0;
    const double range = fmax(high - low, 1e-6 * fabs(high));
    const double rough = fmax(range > 1 / LARGEST ? range / 6 : 1, least_spacing);
    const double power = pow(10, floor(log10(rough)));
    const double spacing = power * (rough <= power       ? 1
                                    : rough <= 2 * power ? 2
                                    : rough <= 5 * power ? 5
                                                         : 10);
    const double first = floor(low / spacing);
    return (axis){spacing, first, fmax(ceil(high / spacing), first + 1)};
}

static int position_on(axis a, double number, int from, int to) {
    return from + (int)lround((number / a.spacing - a.first) / (a.last - a.first) * (to - from));
}

static bool is_drawn(wf_point point) {
    return fabs(point.number) < LARGEST;
}

static bool share_a_chart(const wf_series *a, const wf_series *b) {
    const size_t length = strcspn(a->name, "/");
    return length == strcspn(b->name, "/") && strncmp(a->name, b->name, length) == 0;
}

static bool starts_a_chart(const weft_metrics *metrics, size_t index) {
    for (size_t i = 0; i < index; i++)
        if (share_a_chart(&metrics->series.items[i], &metrics->series.items[index]))
            return false;
    return true;
}

static void write_text(wf_sink *sink, const char *start) {
    for (const char *text = start; *text; text++) {
        if (*text == '<' || *text == '>' || *text == '&')
            wf_sink_print(sink, "&#%d;", *text);
        else
            wf_sink_write(sink, &(char){wf_byte_for_xml(start, text)}, 1);
    }
}

static void draw_axes(wf_sink *sink, axis steps, axis numbers) {
    for (int tick = 0; tick <= (int)(numbers.last - numbers.first); tick++) {
        const double number = (numbers.first + tick) * numbers.spacing;
        const int y = position_on(numbers, number, BOTTOM, TOP);
        wf_sink_print(sink, "<path d='M%d %dH%d' stroke='#ddd' stroke-width='10'/>", LEFT, y,
                      RIGHT);
        wf_sink_print(sink, "<text x='%d' y='%d' text-anchor='end'>%s</text>\n", LEFT - 80, y + 40,
                      wf_format_number(number, 9).text);
    }
    for (int tick = 0; tick <= (int)(steps.last - steps.first); tick++) {
        const double step = (steps.first + tick) * steps.spacing;
        wf_sink_print(sink, "<text x='%d' y='%d' text-anchor='middle'>%s</text>\n",
                      position_on(steps, step, LEFT, RIGHT), BOTTOM + 180,
                      wf_format_number(step, 12).text);
    }
    wf_sink_print(sink, "<text x='%d' y='%d' text-anchor='middle'>step</text>\n",
                  (LEFT + RIGHT) / 2, BOTTOM + 380);
}

/* Each stretch starts with a line of no length, so that a lone point shows as a dot. */
static void draw_line(wf_sink *sink, const wf_series *series, axis steps, axis numbers,
                      const char *colour) {
    wf_sink_print(sink, "<path fill='none' stroke='%s' stroke-width='%d' d='", colour,
                  series->points.count > 1 ? 16 : 60);
    const wf_point *points = series->points.items;
    for (size_t i = 0; i < series->points.count; i++) {
        if (!is_drawn(points[i]))
            continue;
        const bool is_joined = i > 0 && is_drawn(points[i - 1]);
        wf_sink_print(sink, is_joined ? "L%d %d" : "M%d %dh0",
                      position_on(steps, (double)points[i].step, LEFT, RIGHT),
                      position_on(numbers, points[i].number, BOTTOM, TOP));
    }
    wf_sink_print(sink, "'/>\n");
}

static const char *colour_of(int line) {
    static const char *const colours[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#555555"};
    return colours[(size_t)line % WF_LENGTH(colours)];
}

/* Of `first`, and of the series up to `end` that share its chart. */
static void draw_chart(wf_sink *sink, const wf_series *first, const wf_series *end) {
    double earliest = INFINITY, latest = -INFINITY, lowest = INFINITY, highest = -INFINITY;
    for (const wf_series *series = first; series < end; series++) {
        for (size_t i = 0; share_a_chart(first, series) && i < series->points.count; i++) {
            const wf_point point = series->points.items[i];
            earliest = fmin(earliest, (double)point.step);
            latest = fmax(latest, (double)point.step);
            lowest = is_drawn(point) ? fmin(lowest, point.number) : lowest;
            highest = is_drawn(point) ? fmax(highest, point.number) : highest;
        }
    }
    const axis steps = axis_over(earliest, latest, 1), numbers = axis_over(lowest, highest, 0);
    draw_axes(sink, steps, numbers);
    int line = 0;
    for (const wf_series *series = first; series < end; series++)
        if (share_a_chart(first, series))
            draw_line(sink, series, steps, numbers, colour_of(line++));

    wf_sink_print(sink, "<text x='%d' y='%d' font-weight='bold'>", LEFT - 200, TOP - 170);
    line = 0;
    for (const wf_series *series = first; series < end; series++) {
        if (share_a_chart(first, series)) {
            wf_sink_print(sink, "<tspan dx='200' fill='%s'>", colour_of(line++));
            write_text(sink, series->name);
            wf_sink_print(sink, "</tspan>");
        }
    }
    wf_sink_print(sink, "</text>\n");
}

weft_status weft_metrics_write_svg(const weft_metrics *metrics, const char *path) {
    if (!metrics)
        return wf_fail_null("log of metrics");
    size_t charts = 0;
    for (size_t i = 0; i < metrics->series.count; i++)
        charts += starts_a_chart(metrics, i);
    const size_t height = HEIGHT * (charts ? charts : 1);
    wf_sink sink;
    wf_sink_open(&sink, path);
    wf_sink_print(&sink,
                  "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%zu' "
                  "viewBox='0 0 %d %zu' font-family='sans-serif' font-size='120' "
                  "stroke-linecap='round' stroke-linejoin='round'>\n"
                  "<rect width='100%%' height='100%%' fill='white'/>\n",
                  WIDTH / 10, height / 10, WIDTH, height);
    const wf_series *series = metrics->series.items;
    for (size_t i = 0, drawn = 0; i < metrics->series.count; i++) {
        if (starts_a_chart(metrics, i)) {
            wf_sink_print(&sink, "<g transform='translate(0 %zu)'>\n", HEIGHT * drawn++);
            draw_chart(&sink, &series[i], series + metrics->series.count);
            wf_sink_print(&sink, "</g>\n");
        }
    }
    wf_sink_print(&sink, "</svg>\n");
    return wf_sink_finish(&sink, WEFT_OK) ? wf_fail_within("%s", sink.name) : WEFT_OK;
}
