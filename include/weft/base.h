/* Version, status codes, error messages and allocators.
 *
 * These hold for every function, unless its own comment or its header's says otherwise.
 *
 * Errors
 * - A call that can fail returns a weft_status, or NULL for a pointer, or -1 for a count, and
 *   weft_last_error() then names the cause. Weft never aborts, exits or prints. Jansson can abort
 *   if malloc fails while it parses a file: see docs/limits.md.
 * - Any such call may give WEFT_ERROR_ARGUMENT, WEFT_ERROR_MEMORY if it allocates, and
 *   past a limit the status that docs/limits.md gives. Comments name the other errors.
 * - A call on a NULL handle is WEFT_ERROR_ARGUMENT, but leaves an earlier message and last status
 *   in place, so a chain of calls needs one check at its end. Calls that only ask what an object
 *   holds may instead give nothing: 0, "", NULL or an empty list.
 *
 * Ownership
 * - The caller frees what a `new`, `open` or `read` function returns, with that type's `free`
 *   function, which accepts NULL. Any other pointer that is returned belongs to the object that it
 *   came from, and lasts as long as that.
 * - Strings, lists, options and tensors are copied or read before a call returns, unless it says
 *   that it borrows them.
 *
 * Threads
 * - Calls on different objects may run at the same time, and so may calls that take one object as
 *   const. Otherwise one thread at a time uses an object; any thread may.
 *
 * Compatibility
 * - An options struct starts from its WEFT_..._DEFAULTS initialiser; NULL means the defaults. It is
 *   a function's last argument. weft/defaults.h has the initialisers as functions.
 * - Structs that begin with `size` may gain fields at the end, and enums may gain values. A struct
 *   that the library made may so be longer than the program's: pass on its address, not a copy.
 * - Fields that a program does not know have their defaults. One that the library does not know is
 *   WEFT_ERROR_UNSUPPORTED unless it is zero.
 * - A struct for the library to fill starts from its initialiser too. Fields that the library does
 *   not know are left as they were.
 * - C++ can use the headers and the initialisers. Macros that take a list or a pointer, such as
 *   WEFT_SHAPE, WEFT_VALUES and WEFT_TENSOR, are for C: fill their structs instead. */
#ifndef WEFT_BASE_H
#define WEFT_BASE_H

#include <stddef.h>
#include <stdint.h>

#define WEFT_VERSION_MAJOR 1
#define WEFT_VERSION_MINOR 1
#define WEFT_VERSION_PATCH 0

#if defined(WEFT_BUILDING_STATIC_LIBRARY)
#define WEFT_EXPORT
#elif defined(_WIN32) && defined(WEFT_BUILDING_DLL)
#define WEFT_EXPORT __declspec(dllexport)
#elif !defined(_WIN32) && defined(__GNUC__)
#define WEFT_EXPORT __attribute__((visibility("default")))
#else
#define WEFT_EXPORT
#endif

/* Marks the library's functions. A program defines nothing to choose between the shared library and
 * the static one, on any system. A plug-in that links the static one exports none of it. */
#ifdef __cplusplus
#define WEFT_API extern "C" WEFT_EXPORT
#else
#define WEFT_API extern WEFT_EXPORT
#endif

/* Has the compiler check calls of a function whose argument at `position` is a format of ISO C's
 * printf. MinGW's GCC would otherwise check for Microsoft's older formats. */
#if defined(__MINGW32__) && !defined(__clang__)
#define WEFT_PRINTF(position) __attribute__((format(gnu_printf, position, (position) + 1)))
#elif defined(__GNUC__)
#define WEFT_PRINTF(position) __attribute__((format(printf, position, (position) + 1)))
#else
#define WEFT_PRINTF(position)
#endif

typedef enum weft_status {
    WEFT_OK = 0,
    WEFT_ERROR_ARGUMENT = 1,     /* a NULL handle, a bad name or a bad option */
    WEFT_ERROR_SHAPE = 2,        /* shapes that do not fit together */
    WEFT_ERROR_DTYPE = 3,        /* an element type that the call does not take */
    WEFT_ERROR_DATA = 4,         /* a bad element, such as a label out of range */
    WEFT_ERROR_STATE = 5,        /* something must happen first, such as a feed or a run */
    WEFT_ERROR_BUSY = 6,         /* the call overlaps another that it must not overlap */
    WEFT_ERROR_MEMORY = 7,       /* the allocator or the device is out of memory */
    WEFT_ERROR_IO = 8,           /* a file cannot be opened, read or written */
    WEFT_ERROR_FORMAT = 9,       /* a file is damaged, or does not match the model */
    WEFT_ERROR_UNSUPPORTED = 10, /* a valid request that this build or op cannot serve */
    WEFT_ERROR_DEVICE = 11,      /* the device is missing or has faulted */
    WEFT_ERROR_CANCELLED = 12    /* weft_cancel() stopped the run */
} weft_status;

/* The version of the library that is running, as "major.minor.patch". Static text. */
WEFT_API const char *weft_version(void);

/* The message of this thread's latest failure, or "". Never NULL. Read or copy it before the
 * thread's next call, which may change it even if it succeeds. */
WEFT_API const char *weft_last_error(void);

/* The status of this thread's latest failure, for calls that report one by NULL or -1. */
WEFT_API weft_status weft_last_status(void);

/* Where host memory comes from, but for what libc, Jansson, MPI and CUDA allocate themselves. Both
 * functions are required. The struct is copied; `user_data` must outlive whatever uses it. Calls
 * that run at the same time may call it at the same time, and so may the library's own threads. */
typedef struct weft_allocator {
    size_t size;
    void *user_data;
    /* Returns NULL on failure. `bytes` is a non-zero multiple of `alignment`, a power of two. */
    void *(*allocate)(void *user_data, size_t bytes, size_t alignment);
    /* Never given NULL. */
    void (*release)(void *user_data, void *memory);
} weft_allocator;

#define WEFT_ALLOCATOR_DEFAULTS                                                                    \
    { sizeof(weft_allocator), NULL, NULL, NULL }

#endif
