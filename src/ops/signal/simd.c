/* The formulas of signal.h on vectors.
 *
 * A vector holds one number from each of NUMBERS lines. So a group of lines is copied to scratch,
 * goes through the passes with the arithmetic of a single line, and is copied out in order. No lane
 * depends on another, so results do not depend on how lines are grouped or shared among threads. */
#include "base/require.h"
#include "ops/signal/cpu.h"
#include "ops/signal/simd_complex.h"

enum { NUMBERS_WORTH_A_THREAD = 8192 };

/* ---- Butterflies: v[k] = the sum of v[j] * unit[j * k % radix] over j ---- */

WF_ALWAYS_INLINE void butterfly_2(vec *v) {
    const vec difference = v[0] - v[1];
    v[0] += v[1];
    v[1] = difference;
}

/* unit[1] is i or -i. */
WF_ALWAYS_INLINE void butterfly_4(vec *v, const number *unit) {
    const vec even_sum = v[0] + v[2], even_difference = v[0] - v[2], odd_sum = v[1] + v[3];
    const vec turned =
        swap_parts(v[1] - v[3]) * blend_parts(vec_splat(-unit[1].im), vec_splat(unit[1].im));
    v[0] = even_sum + odd_sum;
    v[1] = even_difference + turned;
    v[2] = even_sum - odd_sum;
    v[3] = even_difference - turned;
}

/* Terms j and radix - j have the same cosine and opposite sines, which halves the work. */
WF_ALWAYS_INLINE void butterfly_odd(vec *v, const number *unit, int radix) {
    vec sums[WF_FFT_LARGEST_RADIX / 2 + 1], differences[WF_FFT_LARGEST_RADIX / 2 + 1];
    const vec first = v[0];
#pragma GCC unroll 2
    for (int j = 1; j <= radix / 2; j++) {
        sums[j] = v[j] + v[radix - j];
        differences[j] = v[j] - v[radix - j];
        v[0] += sums[j];
    }
#pragma GCC unroll 2
    for (int k = 1; k <= radix / 2; k++) {
        vec cosines = first + sums[1] * unit[k].re, sines = differences[1] * unit[k].im;
        for (int j = 2, power = k; j <= radix / 2; j++) {
            power += power + k < radix ? k : k - radix;
            cosines += sums[j] * unit[power].re;
            sines += differences[j] * unit[power].im;
        }
        v[k] = add_times_i(cosines, sines);
        v[radix - k] = add_times_i(cosines, -sines);
    }
}

/* ---- Passes ---- */

/* With a constant radix of up to 5, this unrolls and keeps a butterfly in registers. */
#define FOR_EACH_LEG(j, first, radix)                                                              \
    _Pragma("GCC unroll 5") for (int j = (first); j < (radix); j++)

WF_ALWAYS_INLINE void pass(vec *line, const number *roots, int64_t length, int64_t span,
                           int radix) {
    const int64_t m = span / radix, blocks = length / span;
    number unit[WF_FFT_LARGEST_RADIX];
    vec v[WF_FFT_LARGEST_RADIX];
    FOR_EACH_LEG(j, 0, radix) {
        unit[j] = roots[j * m * blocks];
    }
    for (vec *block = line; block < line + length; block += span) {
        for (int64_t p = 0; p < m; p++) {
            FOR_EACH_LEG(j, 0, radix) {
                v[j] = block[p + j * m];
            }
            if (radix == 2)
                butterfly_2(v);
            else if (radix == 4)
                butterfly_4(v, unit);
            else
                butterfly_odd(v, unit, radix);
            if (p > 0)
                FOR_EACH_LEG(k, 1, radix) {
                    v[k] = times_number(v[k], roots[p * k * blocks]);
                }
            FOR_EACH_LEG(k, 0, radix) {
                block[p + k * m] = v[k];
            }
        }
    }
}

static void run_passes(vec *line, const number *roots, int length) {
    for (int span = length, radix; span > 1; span /= radix) {
        radix = wf_fft_radix(span);
        WF_REQUIRE(radix <= WF_FFT_LARGEST_RADIX);
        if (radix == 4)
            pass(line, roots, length, span, 4);
        else if (radix == 2)
            pass(line, roots, length, span, 2);
        else if (radix == 3)
            pass(line, roots, length, span, 3);
        else if (radix == 5)
            pass(line, roots, length, span, 5);
        else
            pass(line, roots, length, span, radix);
    }
}

/* ---- Groups of lines ---- */

/* Number j of line i of a group is `first + i * line_stride + j * stride` numbers into its tensor.
 * One of the two strides is 1. */
typedef struct group {
    int64_t first, count, line_stride, stride;
} group;

static void read_group(const wf_fft_lines *lines, group g, vec *line) {
    const number *x = (const number *)lines->x + g.first;
    const int64_t length = lines->length;
    const wf_scalar scale = (wf_scalar)lines->scale;
    int64_t j = 0;
    for (; g.count == NUMBERS && g.line_stride == 1 && j < length; j++)
        line[j] = load(x + j * g.stride) * scale;
    for (vec square[NUMBERS]; g.count == NUMBERS && j + NUMBERS <= length; j += NUMBERS) {
#pragma GCC unroll 8
        for (int i = 0; i < NUMBERS; i++)
            square[i] = load(x + i * g.line_stride + j);
        transpose(square);
#pragma GCC unroll 8
        for (int i = 0; i < NUMBERS; i++)
            line[j + i] = square[i] * scale;
    }
    memset(line + j, 0, (size_t)(length - j) * sizeof *line);
    for (int64_t i = 0; i < g.count; i++) {
        for (int64_t rest = j; rest < length; rest++) {
            const number z = x[i * g.line_stride + rest * g.stride];
            line[rest][2 * i] = z.re * scale;
            line[rest][2 * i + 1] = z.im * scale;
        }
    }
}

static void write_group(const wf_fft_lines *lines, group g, const vec *line) {
    number *y = (number *)lines->y + g.first;
    const int64_t length = lines->length;
    const float *places = lines->places;
    int64_t k = 0;
    for (; g.count == NUMBERS && g.line_stride == 1 && k < length; k++)
        store(y + k * g.stride, line[(int)places[k]]);
    for (vec square[NUMBERS]; g.count == NUMBERS && k + NUMBERS <= length; k += NUMBERS) {
#pragma GCC unroll 8
        for (int i = 0; i < NUMBERS; i++)
            square[i] = line[(int)places[k + i]];
        transpose(square);
#pragma GCC unroll 8
        for (int i = 0; i < NUMBERS; i++)
            store(y + i * g.line_stride + k, square[i]);
    }
    for (int64_t i = 0; i < g.count; i++) {
        for (int64_t rest = k; rest < length; rest++) {
            const vec *bin = &line[(int)places[rest]];
            y[i * g.line_stride + rest * g.stride] = (number){(*bin)[2 * i], (*bin)[2 * i + 1]};
        }
    }
}

/* Groups are taken from a run of lines that are equally far apart: the columns of one matrix, or
 * all the lines if they are rows. */
static int64_t lines_in_a_run(const wf_fft_lines *lines) {
    return lines->inner == 1 ? lines->outer : lines->inner;
}

static void transform_groups(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const wf_fft_lines *lines = argument;
    const int64_t length = lines->length, run = lines_in_a_run(lines);
    const int64_t groups_in_a_run = wf_divide_up(run, NUMBERS);
    WF_REQUIRE(worker->scratch_bytes >= (size_t)length * sizeof(vec));
    vec *line = (vec *)worker->scratch;
    for (int64_t index = begin; index < end; index++) {
        const int64_t start = index / groups_in_a_run * run * length;
        const int64_t i = index % groups_in_a_run * NUMBERS, count = wf_min(run - i, NUMBERS);
        const group rows = {start + i * length, count, length, 1};
        const group columns = {start + i, count, 1, run};
        read_group(lines, lines->inner == 1 ? rows : columns, line);
        run_passes(line, lines->roots, (int)length);
        write_group(lines, lines->inner == 1 || lines->transposes ? rows : columns, line);
    }
}

static void transform_lines(const wf_cpu *cpu, wf_fft_lines *lines) {
    const int64_t run = lines_in_a_run(lines), runs = lines->outer * lines->inner / run;
    wf_parallel_for(cpu, runs * wf_divide_up(run, NUMBERS),
                    wf_divide_up(NUMBERS_WORTH_A_THREAD, NUMBERS * lines->length), transform_groups,
                    lines);
}

/* ---- Weighing ----
 *
 * Where a part ends depends on the threads, so its last few numbers must round as the others do.
 * They go through vectors too, because GCC fuses the operations of a scalar complex product even
 * when it is told not to. */

static void multiply_part(number *y, const number *x, const number *table, int64_t k, int64_t end) {
    for (; k + NUMBERS <= end; k += NUMBERS)
        store(y + k, times(load(x + k), load(table + k)));
    for (; k < end; k++)
        y[k] = first_of(times(alone(x[k]), alone(table[k])));
}

static void mirror_part(const wf_fft_weigh *weigh, number *y, const number *x, int64_t k,
                        int64_t end) {
    const number *table = weigh->table;
    const int64_t h = weigh->table_length;
    const wf_scalar weight = (wf_scalar)weigh->end_weight;
    if (k == 0 && weigh->weighing == WF_FFT_UNPACK) {
        y[0] = (number){(x[0].re + x[0].im) * weight, 0};
        y[h] = (number){(x[0].re - x[0].im) * weight, 0};
    } else if (k == 0) {
        y[0] = (number){(x[0].re + x[h].re) * weight / 2, (x[0].re - x[h].re) * weight / 2};
    }
    for (k = wf_max(k, 1); k + NUMBERS <= end; k += NUMBERS) {
        const vec c = mirror(load(x + h - k - (NUMBERS - 1)));
        store(y + k, c + times(load(x + k) - c, load(table + k)));
    }
    for (; k < end; k++) {
        const vec c = alone((number){x[h - k].re, -x[h - k].im});
        y[k] = first_of(c + times(alone(x[k]) - c, alone(table[k])));
    }
}

/* Items [begin, end) of [rows, table_length], which may begin and end in the middle of a row. */
static void weigh_items(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const wf_fft_weigh *weigh = argument;
    const int64_t length = weigh->table_length;
    for (int64_t row = begin / length; row * length < end; row++) {
        const number *x = (const number *)weigh->x + row * weigh->x_length;
        number *y = (number *)weigh->y + row * weigh->y_length;
        const int64_t first = wf_max(begin - row * length, 0);
        const int64_t stop = wf_min(end - row * length, length);
        if (weigh->weighing == WF_FFT_MULTIPLY)
            multiply_part(y, x, weigh->table, first, stop);
        else
            mirror_part(weigh, y, x, first, stop);
    }
}

static void weigh_rows(const wf_cpu *cpu, wf_fft_weigh *weigh) {
    wf_parallel_for(cpu, weigh->rows * weigh->table_length, NUMBERS_WORTH_A_THREAD, weigh_items,
                    weigh);
}

/* ---- Magnitudes ---- */

/* Very large and very small numbers are scaled by a power of two, so that their squares fit. */
WF_ALWAYS_INLINE vec vec_hypot(vec a, vec b) {
    const wf_scalar limit = WF_BY_TYPE(0x1p50F, 0x1p450), factor = WF_BY_TYPE(0x1p90F, 0x1p700);
    const vec size = vec_abs(a) + vec_abs(b);
    const vec scale = vec_select(size > limit, vec_splat(1 / factor),
                                 vec_select(size < 1 / limit, vec_splat(factor), vec_splat(1)));
    a *= scale;
    b *= scale;
    return vec_sqrt(a * a + b * b) / scale;
}

/* Numbers [i, i + count), where the count is at most LANES. They fill two vectors. */
WF_ALWAYS_INLINE void magnitude_step(const wf_magnitude *m, int64_t i, int count) {
    const int low_lanes = (int)wf_min(2 * (int64_t)count, LANES),
              high_lanes = 2 * count - low_lanes;
    const wf_scalar *z = (const wf_scalar *)m->z + 2 * i;
    const vec low = vec_load_first(z, low_lanes), high = vec_load_first(z + low_lanes, high_lanes);
    const ivec lanes = vec_lane_numbers();
    const vec re = shuffle(low, high, 2 * lanes), im = shuffle(low, high, 2 * lanes + 1);
    if (!m->dy) {
        vec_store_first((wf_scalar *)m->result + i, vec_hypot(re, im), count);
        return;
    }
    const vec y = vec_load_first((const wf_scalar *)m->y + i, count);
    const vec dy = vec_load_first((const wf_scalar *)m->dy + i, count);
    const vec d_re = vec_select(y == 0, y, re / y * dy), d_im = vec_select(y == 0, y, im / y * dy);
    const ivec alternating = (lanes >> 1) + (lanes & 1) * LANES;
    wf_scalar *dz = (wf_scalar *)m->result + 2 * i;
    vec_store_first(dz, shuffle(d_re, d_im, alternating), low_lanes);
    vec_store_first(dz + low_lanes, shuffle(d_re, d_im, alternating + NUMBERS), high_lanes);
}

static void magnitude_items(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const wf_magnitude m = *(const wf_magnitude *)argument;
    for (; begin + LANES <= end; begin += LANES)
        magnitude_step(&m, begin, LANES);
    if (begin < end)
        magnitude_step(&m, begin, (int)(end - begin));
}

static void magnitudes(const wf_cpu *cpu, wf_magnitude *magnitude) {
    wf_parallel_for(cpu, magnitude->count, NUMBERS_WORTH_A_THREAD, magnitude_items, magnitude);
}

const wf_signal_kernels WF_FOR_THIS_ISA(wf_signal_kernels) = {transform_lines, weigh_rows,
                                                              magnitudes};
