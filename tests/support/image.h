/* Images of one or two spatial axes in either layout, for the references of windowed ops. */
#ifndef WF_TESTS_IMAGE_H
#define WF_TESTS_IMAGE_H

#include <weft/tensor.h>

/* With one spatial axis, `size[1]` is 1. */
typedef struct test_image {
    int64_t batch, channels, size[2], axes;
    bool channels_last;
} test_image;

static inline test_image image_of(weft_shape shape, bool channels_last) {
    const int64_t *spatial = shape.dims + (channels_last ? 1 : 2);
    return (test_image){shape.dims[0],
                        shape.dims[channels_last ? shape.rank - 1 : 1],
                        {spatial[0], shape.rank == 4 ? spatial[1] : 1},
                        shape.rank - 2,
                        channels_last};
}

static inline weft_shape image_shape(const test_image *image) {
    weft_shape shape = {image->axes + 2, {image->batch}};
    shape.dims[image->channels_last ? image->axes + 1 : 1] = image->channels;
    for (int64_t i = 0; i < image->axes; i++)
        shape.dims[i + (image->channels_last ? 1 : 2)] = image->size[i];
    return shape;
}

/* The flat position of an element, or -1 outside the image. */
static inline int64_t image_index(const test_image *image, int64_t n, int64_t channel, int64_t row,
                                  int64_t column) {
    if (row < 0 || row >= image->size[0] || column < 0 || column >= image->size[1])
        return -1;
    const int64_t pixels = image->size[0] * image->size[1], pixel = row * image->size[1] + column;
    return image->channels_last ? (n * pixels + pixel) * image->channels + channel
                                : (n * image->channels + channel) * pixels + pixel;
}

/* The padding before and after, for ceil(length / stride) windows. */
static inline void same_padding(int64_t length, int64_t extent, int64_t stride, bool lower,
                                int64_t *before, int64_t *after) {
    const int64_t total = extent - (length % stride ? length % stride : stride);
    *before = total <= 0 ? 0 : (total + lower) / 2;
    *after = total <= 0 ? 0 : total - *before;
}

#endif
