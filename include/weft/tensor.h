/* Element types, shapes, and views of memory that someone else owns. These functions keep no
 * state, so any thread may call them. */
#ifndef WEFT_TENSOR_H
#define WEFT_TENSOR_H

#include <stdbool.h>

#include <weft/base.h>

typedef enum weft_dtype {
    WEFT_NO_DTYPE = 0,
    WEFT_F32 = 1,
    WEFT_F64 = 2,
    WEFT_F16 = 3,
    WEFT_BF16 = 4,
    WEFT_I32 = 5,
    WEFT_I64 = 6,
    WEFT_U8 = 7,
    WEFT_BOOL = 8, /* one byte, 0 or 1 */
    WEFT_I8 = 9
} weft_dtype;

/* The bits of 16-bit floats. weft_tensor_copy() converts to and from them. */
typedef struct weft_f16 {
    uint16_t bits;
} weft_f16;
typedef struct weft_bf16 {
    uint16_t bits;
} weft_bf16;

#define WEFT_MAX_RANK 8

/* A dimension that each run takes from its feeds, such as the batch size. */
#define WEFT_ANY (-1)

typedef struct weft_shape {
    int64_t rank;
    int64_t dims[WEFT_MAX_RANK];
} weft_shape;

#define WEFT_MAX_INTS 16

/* A short list, such as an order of axes. */
typedef struct weft_ints {
    int64_t count;
    int64_t items[WEFT_MAX_INTS];
} weft_ints;

typedef enum weft_device_kind { WEFT_DEVICE_CPU = 0, WEFT_DEVICE_CUDA = 1 } weft_device_kind;

typedef struct weft_device {
    weft_device_kind kind;
    int32_t index;
} weft_device;

enum { WEFT_TENSOR_READ_ONLY = 1 };

/* A view: it never owns `data`. Element (i, j) is at data[i * strides[0] + j * strides[1]].
 *
 * Any call that takes one gives WEFT_ERROR_DTYPE or WEFT_ERROR_SHAPE if its type or shape is not
 * valid, and WEFT_ERROR_DEVICE if it is on the wrong device. One that is to be written cannot be
 * read-only or have a zero stride. */
typedef struct weft_tensor {
    void *data; /* aligned to the element size */
    weft_dtype dtype;
    uint32_t flags;
    weft_device device;
    weft_shape shape;
    int64_t strides[WEFT_MAX_RANK]; /* in elements; zero and negative ones are allowed */
    uint64_t reserved[2];           /* zeros */
} weft_tensor;

/* Bytes per element, or 0 for an unknown type. */
WEFT_API size_t weft_dtype_size(weft_dtype dtype);

/* "f32", "i64" and so on, or "unknown". */
WEFT_API const char *weft_dtype_name(weft_dtype dtype);

/* The number of elements: 1 for rank 0, and -1 if a dimension is unknown or the shape invalid. */
WEFT_API int64_t weft_shape_count(weft_shape shape);

/* Tells GCC that a view of memory that is yet to be written reads none of it. */
#if defined(__GNUC__) && __GNUC__ >= 11 && !defined(__CUDACC__)
#define WEFT_UNREAD(argument) __attribute__((access(none, argument)))
#else
#define WEFT_UNREAD(argument)
#endif

/* A dense row-major view of host memory. Whichever call receives the view checks it. */
WEFT_API weft_tensor weft_tensor_view(const void *data, weft_dtype dtype, weft_shape shape,
                                      uint32_t flags) WEFT_UNREAD(1);

/* Sets `part` to a view of Python's tensor[start:stop:step] along one axis, as weft_slice() would
 * take it: negative axes and bounds count from the end, bounds are clamped, and the step is not 0.
 * It copies and reads nothing, so the tensor may be on any device. After a failure `part` has
 * WEFT_NO_DTYPE, which every call refuses. */
WEFT_API weft_status weft_tensor_slice(weft_tensor tensor, int64_t axis, int64_t start,
                                       int64_t stop, int64_t step, weft_tensor *part);

/* Copies between host tensors of one shape that do not overlap, following strides and converting
 * the type. Floats round to nearest; to integers they truncate and saturate, and NaN gives 0.
 * Different shapes are WEFT_ERROR_SHAPE. */
WEFT_API weft_status weft_tensor_copy(weft_tensor to, weft_tensor from);

/* ---- Conveniences for C ----
 *
 * Other languages fill the structs, or call weft_tensor_view(). */

#define WEFT_COUNT_OF(type, ...) (sizeof((type[]){__VA_ARGS__}) / sizeof(type))

/* A shape from its dimensions, as in WEFT_SHAPE(WEFT_ANY, 784). */
#define WEFT_SHAPE(...) ((weft_shape){(int64_t)WEFT_COUNT_OF(int64_t, __VA_ARGS__), {__VA_ARGS__}})

/* The shape of rank 0, which has one element. */
#define WEFT_SCALAR_SHAPE ((weft_shape){0, {0}})

/* A list from its items, as in WEFT_INTS(0, 2, 1). */
#define WEFT_INTS(...) ((weft_ints){(int64_t)WEFT_COUNT_OF(int64_t, __VA_ARGS__), {__VA_ARGS__}})

/* clang-format off */
#define WEFT_DTYPE_OF(pointer)                                                                     \
    _Generic(*(pointer), float: WEFT_F32, double: WEFT_F64, weft_f16: WEFT_F16,                    \
             weft_bf16: WEFT_BF16, int32_t: WEFT_I32, int64_t: WEFT_I64, uint8_t: WEFT_U8,         \
             int8_t: WEFT_I8, bool: WEFT_BOOL)

/* The conditional's type is `const void *` exactly when the pointer's target is const. */
#define WEFT_FLAGS_OF(pointer)                                                                     \
    _Generic(1 ? (pointer) : (void *)&(char){0}, const void *: WEFT_TENSOR_READ_ONLY, default: 0)
/* clang-format on */

/* A dense view with the pointer's type and these dimensions, as in WEFT_TENSOR(pixels, 128, 784).
 * A pointer to const gives a read-only view. */
#define WEFT_TENSOR(pointer, ...)                                                                  \
    weft_tensor_view((pointer), WEFT_DTYPE_OF(pointer), WEFT_SHAPE(__VA_ARGS__),                   \
                     WEFT_FLAGS_OF(pointer))

/* A view of one number, with rank 0, as in WEFT_SCALAR(&loss). */
#define WEFT_SCALAR(pointer)                                                                       \
    weft_tensor_view((pointer), WEFT_DTYPE_OF(pointer), WEFT_SCALAR_SHAPE, WEFT_FLAGS_OF(pointer))

#endif
