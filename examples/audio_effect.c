/* Learns an audio effect from a dry recording and the same recording through the effect. Then it
 * runs the model as a plug-in's host would: in blocks of varying size, on a real-time plan. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <weft/weft.h>

#include "common/complain.h"
#include "common/flags.h"
#include "common/progress.h"
#include "common/wav.h"

enum { WIDTH = 16, WINDOW = 1024, BATCH = 8, LARGEST_BLOCK = 256 };

/* x and the result are [samples, streams, 1]. The plan carries the hidden state between runs.
 * Samples are mostly small, and the gain takes them to where the gates bend. */
static weft_value *effect(weft_graph *g, weft_value *x) {
    weft_recurrent_options options = WEFT_RECURRENT_DEFAULTS;
    options.stateful = 1;
    weft_value *hidden = weft_nn_gru(g, "gru", weft_mul_scalar(g, x, 8), WIDTH, NULL, &options);
    return weft_add(g, x, weft_nn_linear(g, "head", hidden, 1, NULL));
}

/* The floor keeps the logarithm finite in silence. */
static weft_value *spectrogram(weft_graph *g, weft_value *x, int64_t length) {
    weft_value *window = weft_window(g, WEFT_WINDOW_HANN, WEFT_F32, length, true);
    weft_value *streams = weft_transpose(g, weft_squeeze(g, x, 2), 0, 1);
    weft_value *bins = weft_stft(g, streams, window, length / 4, NULL);
    return weft_add_scalar(g, weft_magnitude(g, bins), 1e-2);
}

/* Short frames judge timing, and long ones pitch. Magnitudes ignore the phase, so the samples
 * themselves are compared too. */
static weft_value *spectral_loss(weft_graph *g, weft_value *y, weft_value *target) {
    weft_value *loss = weft_mul_scalar(g, weft_l1_loss(g, y, target, NULL), 20);
    for (int64_t length = 64; length <= WINDOW; length *= 4) {
        weft_value *ours = spectrogram(g, y, length), *theirs = spectrogram(g, target, length);
        weft_value *linear = weft_l1_loss(g, ours, theirs, NULL);
        weft_value *logarithmic = weft_l1_loss(g, weft_log(g, ours), weft_log(g, theirs), NULL);
        loss = weft_add(g, loss, weft_add(g, linear, logarithmic));
    }
    return loss;
}

/* The streams start evenly spread over the recording. Each step's window continues the one before,
 * so the state that the plan carries is the right one. */
static weft_status feed_window(weft_plan *plan, weft_value *input, const sound *s, int64_t step) {
    float window[WINDOW][BATCH];
    for (int64_t t = 0; t < WINDOW; t++) {
        for (int64_t stream = 0; stream < BATCH; stream++) {
            const int64_t frame = (stream * s->frames / BATCH + step * WINDOW + t) % s->frames;
            window[t][stream] = s->samples[frame * s->channels + stream % s->channels];
        }
    }
    return weft_feed(plan, input, WEFT_TENSOR(&window[0][0], WINDOW, BATCH, 1));
}

static bool train(weft_graph *g, weft_executor *executor, const sound *dry, const sound *wet,
                  int64_t steps) {
    weft_schedule cosine = WEFT_SCHEDULE_DEFAULTS;
    cosine.kind = WEFT_SCHEDULE_COSINE;
    cosine.total_steps = steps > 0 ? steps : 1;
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.schedule = &cosine;
    training.max_gradient_norm = 1;
    weft_adam_options adam = WEFT_ADAM_DEFAULTS;
    adam.training = &training;
    adam.learning_rate = 2e-2;
    weft_value *x = weft_input(g, "dry", WEFT_F32, WEFT_SHAPE(WINDOW, BATCH, 1));
    weft_value *target = weft_input(g, "wet", WEFT_F32, WEFT_SHAPE(WINDOW, BATCH, 1));
    weft_value *loss = spectral_loss(g, effect(g, x), target);
    weft_value *update = weft_adam(g, loss, &adam);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(loss, update), NULL);

    progress bar = progress_begin(0, steps);
    float number = 0;
    while (bar.step < steps && !feed_window(plan, x, dry, bar.step) &&
           !feed_window(plan, target, wet, bar.step) && !weft_run(plan) &&
           !weft_fetch(plan, loss, WEFT_SCALAR(&number)))
        progress_step(&bar, number, (int64_t)WINDOW * BATCH);
    progress_break(&bar);
    return (plan && bar.step == steps) || complain("%s", weft_last_error());
}

/* Each channel is a stream. After weft_prepare(), the loop's three calls are fit for an audio
 * thread: they do not compile, allocate, lock or call the system. */
static bool play(weft_graph *g, weft_executor *executor, const sound *dry, sound *out) {
    const int64_t channels = dry->channels;
    weft_value *x = weft_input(g, "block", WEFT_F32, WEFT_SHAPE(WEFT_ANY, channels, 1));
    weft_sharing_begin(g); /* the same layers */
    weft_value *y = effect(g, x);
    weft_sharing_end(g);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    if (weft_prepare(plan, NULL, LARGEST_BLOCK))
        return complain("%s", weft_last_error());

    const double started = seconds_now();
    for (int64_t done = 0, block = 0; done < dry->frames; done += block) {
        block = 1 + (5 * block + 62) % LARGEST_BLOCK; /* every size in turn, shuffled */
        block = block < dry->frames - done ? block : dry->frames - done;
        if (weft_feed(plan, x, WEFT_TENSOR(dry->samples + done * channels, block, channels, 1)) ||
            weft_run(plan) ||
            weft_fetch(plan, y, WEFT_TENSOR(out->samples + done * channels, block, channels, 1)))
            return complain("%s", weft_last_error());
    }
    printf("streamed at %.0f times real time\n",
           (double)dry->frames / (double)dry->rate / (seconds_now() - started));
    return true;
}

/* Four seconds of plucked notes, and the same through an overdrive and a tone control. */
static bool synthesize(sound *dry, sound *wet) {
    *dry = *wet = (sound){.frames = 64000, .channels = 1, .rate = 16000};
    if (!allocate_sound(dry) || !allocate_sound(wet))
        return false;
    double tone = 0;
    for (int64_t i = 0; i < dry->frames; i++) {
        const int64_t note = i / 2000;
        const double t = (double)(i % 2000) / 16000,
                     hertz = 110 * exp2((double)(note * 7 % 36) / 12);
        const double phase = 2 * M_PI * hertz * t;
        dry->samples[i] = (float)(exp(-25 * t) * (0.6 * sin(phase) + 0.2 * sin(3 * phase)));
        tone += 0.3 * (0.6 * tanh(6.0 * dry->samples[i]) - tone);
        wet->samples[i] = (float)tone;
    }
    return true;
}

static bool read_pair(const char *dry_path, const char *wet_path, sound *dry, sound *wet) {
    if (!dry_path || !wet_path)
        return complain("give both --dry and --wet, or neither");
    if (!read_wav(dry_path, dry) || !read_wav(wet_path, wet))
        return false;
    if (dry->rate != wet->rate)
        return complain("%s is at %" PRId64 " Hz, but %s at %" PRId64 ": resample one of them",
                        dry_path, dry->rate, wet_path, wet->rate);
    if (dry->channels != wet->channels)
        return complain("%s has %" PRId64 " channels, but %s has %" PRId64 ": convert one of them",
                        dry_path, dry->channels, wet_path, wet->channels);
    if (dry->frames != wet->frames)
        return complain("%s has %" PRId64 " frames, but %s has %" PRId64
                        ": line them up and cut them to one length",
                        dry_path, dry->frames, wet_path, wet->frames);
    return true;
}

/* The energy of the difference, over that of the wet signal. */
static double error_to_signal(const sound *s, const sound *wet) {
    double error = 0, signal = 1e-30;
    for (int64_t i = 0; i < wet->frames * wet->channels; i++) {
        error += pow(s->samples[i] - wet->samples[i], 2);
        signal += pow(wet->samples[i], 2);
    }
    return error / signal;
}

int main(int argc, char **argv) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    const char *dry_path = NULL, *wet_path = NULL, *out_path = "audio_effect.wav";
    int64_t steps = 500;
    parse_flags(argc, argv, "Learns an audio effect from two WAV files, or from a built-in signal.",
                (flag[]){{"dry", "a recording without the effect", .text = &dry_path},
                         {"wet", "the same recording with it", .text = &wet_path},
                         {"out", "for the dry one through the model", .text = &out_path},
                         {"steps", "of training", .count = &steps},
                         {"threads", "0 is one per CPU", .count = &options.threads},
                         {0}});
    sound dry = {0}, wet = {0};
    bool ok =
        dry_path || wet_path ? read_pair(dry_path, wet_path, &dry, &wet) : synthesize(&dry, &wet);
    sound out = {.frames = dry.frames, .channels = dry.channels, .rate = dry.rate};
    weft_graph *g = weft_graph_new();
    weft_executor *executor = weft_executor_new(g, &options);
    ok = ok && allocate_sound(&out) && train(g, executor, &dry, &wet, steps) &&
         play(g, executor, &dry, &out) && write_wav(out_path, &out);
    if (ok)
        printf("error-to-signal ratio %.4f, and %.4f without the model; wrote %s\n",
               error_to_signal(&out, &wet), error_to_signal(&dry, &wet), out_path);
    weft_executor_free(executor);
    weft_graph_free(g);
    free(dry.samples);
    free(wet.samples);
    free(out.samples);
    return !ok;
}
