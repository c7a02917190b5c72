#include "faults/c_library.h"

#include <errno.h>
#include <pthread.h>

#include "faults/wrap.h"
#include "support/sweep.h"

WRAP(int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*body)(void *),
      void *argument)) {
    return test_point_fails(TEST_THREAD) ? EAGAIN
                                         : REAL(pthread_create)(thread, attributes, body, argument);
}

#if TEST_HOOKS_MALLOC
/* Definitions and not wrappers, so that the C library's own calls come here too. */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t nmemb, size_t size);
void *__libc_realloc(void *ptr, size_t size);

static bool is_refused(void) {
    const bool fails = test_point_fails(TEST_MALLOC);
    errno = fails ? ENOMEM : errno;
    return fails;
}

void *malloc(size_t size) {
    return is_refused() ? NULL : __libc_malloc(size);
}

void *calloc(size_t nmemb, size_t size) {
    return is_refused() ? NULL : __libc_calloc(nmemb, size);
}

void *realloc(void *ptr, size_t size) {
    return is_refused() ? NULL : __libc_realloc(ptr, size);
}
#endif
