/* The two kernels that every Fourier transform is made of, and magnitudes. ops/signal/signal.h has
 * the formulas. */
#include "cuda/any_element.cuh"
#include "cuda/launch.cuh"
#include "ops/signal/signal.h"

using namespace wf;

namespace {

template <typename T> struct Complex {
    T re, im;

    WF_DEVICE Complex operator+(Complex b) const {
        return {re + b.re, im + b.im};
    }
    WF_DEVICE Complex operator-(Complex b) const {
        return {re - b.re, im - b.im};
    }
    WF_DEVICE Complex operator*(Complex b) const {
        return {re * b.re - im * b.im, im * b.re + re * b.im};
    }
};

} // namespace

/* One butterfly of a pass, on the numbers first[0], first[m], ... first[(radix - 1) * m]. Result k
 * is then multiplied by roots[k * twiddle]. */
template <typename T>
WF_DEVICE void butterfly(Complex<T> *first, int m, int radix, const Complex<T> *roots, int length,
                         int twiddle) {
    Complex<T> v[WF_FFT_LARGEST_RADIX];
    for (int j = 0; j < radix; j++)
        v[j] = first[j * m];
    for (int k = 0; k < radix; k++) {
        Complex<T> sum = v[0];
        for (int j = 1; j < radix; j++)
            sum = sum + v[j] * roots[j * k % radix * (length / radix)];
        first[k * m] = sum * roots[k * twiddle];
    }
}

/* The same for a radix of 4, which most passes have. Its roots are 1, -1 and two quarter turns, so
 * it needs only additions, and its numbers stay in registers. */
template <typename T>
WF_DEVICE void butterfly_of_4(Complex<T> *first, int m, const Complex<T> *roots, int length,
                              int twiddle) {
    const Complex<T> a = first[0], b = first[m], c = first[2 * m], d = first[3 * m];
    const T sign = roots[length / 4].im;
    const Complex<T> turned = {(d.im - b.im) * sign, (b.re - d.re) * sign};
    first[0] = (a + c) + (b + d);
    first[m] = ((a - c) + turned) * roots[twiddle];
    first[2 * m] = ((a + c) - (b + d)) * roots[2 * twiddle];
    first[3 * m] = ((a - c) - turned) * roots[3 * twiddle];
}

/* A block copies a line to shared memory, and its threads share each pass's butterflies. */
template <typename T> WF_KERNEL(transform_lines, BLOCK, wf_fft_lines lines) {
    WF_DYNAMIC_SHARED(Complex<T>, line);
    const auto *x = static_cast<const Complex<T> *>(lines.x);
    const auto *roots = static_cast<const Complex<T> *>(lines.roots);
    auto *y = static_cast<Complex<T> *>(lines.y);
    const int length = (int)lines.length, thread = (int)threadIdx.x, threads = (int)blockDim.x;
    const T scale = (T)lines.scale;
    for (int64_t index = blockIdx.x; index < lines.outer * lines.inner; index += gridDim.x) {
        const int64_t start = index / lines.inner * length * lines.inner + index % lines.inner;
        for (int j = thread; j < length; j += threads) {
            const Complex<T> z = x[start + j * lines.inner];
            line[j] = {z.re * scale, z.im * scale};
        }
        __syncthreads();
        for (int span = length; span > 1;) {
            const int radix = wf_fft_radix(span), m = span / radix;
            for (int b = thread; b < length / radix; b += threads) {
                Complex<T> *first = line + b / m * span + b % m;
                const int twiddle = b % m * (length / span);
                if (radix == 4)
                    butterfly_of_4(first, m, roots, length, twiddle);
                else
                    butterfly(first, m, radix, roots, length, twiddle);
            }
            __syncthreads();
            span = m;
        }
        for (int k = thread; k < length; k += threads)
            y[lines.transposes ? index * length + k : start + k * lines.inner] =
                line[(int)lines.places[k]];
        __syncthreads();
    }
}

static weft_status launch_lines(weft_compute_context *context) {
    const wf_fft_lines lines = wf_fft_lines_of(context);
    const int threads = power_of_two_for(lines.length / 4, BLOCK);
    return with_real(context->outputs[0]->dtype, [&](auto zero) {
        using T = decltype(zero);
        const Grid grid = {blocks_for(context, lines.outer * lines.inner, threads),
                           (unsigned)threads, (size_t)lines.length * sizeof(Complex<T>)};
        return launch(context, transform_lines<T>, grid, lines);
    });
}

/* A thread for each number of y. */
template <typename T> WF_KERNEL(weigh_rows, BLOCK, wf_fft_weigh weigh) {
    const auto *table = static_cast<const Complex<T> *>(weigh.table);
    auto *y = static_cast<Complex<T> *>(weigh.y);
    const int64_t h = weigh.table_length;
    const T weight = (T)weigh.end_weight;
    WF_GRID_LOOP(i, weigh.rows * weigh.y_length) {
        const int64_t row = i / weigh.y_length, k = i - row * weigh.y_length;
        const auto *x = static_cast<const Complex<T> *>(weigh.x) + row * weigh.x_length;
        if (weigh.weighing == WF_FFT_MULTIPLY) {
            y[i] = x[k] * table[k];
        } else if (k > 0 && k < h) {
            const Complex<T> c = {x[h - k].re, -x[h - k].im};
            y[i] = c + (x[k] - c) * table[k];
        } else if (weigh.weighing == WF_FFT_UNPACK) {
            y[i] = {(k == 0 ? x[0].re + x[0].im : x[0].re - x[0].im) * weight, 0};
        } else {
            y[i] = {(x[0].re + x[h].re) * weight / 2, (x[0].re - x[h].re) * weight / 2};
        }
    }
}

static weft_status launch_weigh(weft_compute_context *context) {
    const wf_fft_weigh weigh = wf_fft_weigh_of(context);
    return with_real(context->outputs[0]->dtype, [&](auto zero) {
        return launch(context, weigh_rows<decltype(zero)>,
                      grid_for(context, weigh.rows * weigh.y_length), weigh);
    });
}

template <typename T> WF_KERNEL(magnitudes, BLOCK, wf_magnitude m) {
    WF_GRID_LOOP(i, m.count) {
        const Complex<T> z = static_cast<const Complex<T> *>(m.z)[i];
        if (!m.dy) {
            static_cast<T *>(m.result)[i] = hypot(z.re, z.im);
            continue;
        }
        const T y = static_cast<const T *>(m.y)[i], dy = static_cast<const T *>(m.dy)[i];
        static_cast<Complex<T> *>(m.result)[i] =
            y == 0 ? Complex<T>{0, 0} : Complex<T>{z.re / y * dy, z.im / y * dy};
    }
}

static weft_status launch_magnitudes(weft_compute_context *context) {
    const wf_magnitude magnitude = wf_magnitude_of(context);
    return with_real(context->outputs[0]->dtype, [&](auto zero) {
        return launch(context, magnitudes<decltype(zero)>, grid_for(context, magnitude.count),
                      magnitude);
    });
}

extern "C" const wf_cuda_kernel wf_cuda_signal_kernels[] = {
    {"fft_lines", launch_lines},
    {"fft_weigh", launch_weigh},
    {"magnitude", launch_magnitudes},
    {"magnitude_backward", launch_magnitudes},
    {}};
