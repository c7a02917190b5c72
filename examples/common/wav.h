/* Reading and writing WAV files. */
#ifndef EXAMPLES_WAV_H
#define EXAMPLES_WAV_H

#include <stdbool.h>
#include <stdint.h>

typedef struct sound {
    float *samples; /* [frames, channels], where full scale is 1; the caller frees them */
    int64_t frames, channels, rate;
} sound;

/* Sets the samples to zeros. Like the functions below, it says why if it returns false. */
bool allocate_sound(sound *s);

/* Reads PCM of 8 to 32 bits, or floats of 32 or 64 bits. A pipe will do. */
bool read_wav(const char *path, sound *s);

/* Writes 32-bit floats, so that nothing is clipped. */
bool write_wav(const char *path, const sound *s);

#endif
