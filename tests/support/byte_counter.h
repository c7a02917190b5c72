/* An allocator that counts bytes, for tests of what something holds or of how its work grows. */
#ifndef WF_TESTS_BYTE_COUNTER_H
#define WF_TESTS_BYTE_COUNTER_H

#include <stdatomic.h>

#include <weft/base.h>

typedef struct byte_counter {
    weft_allocator allocator; /* hand this to the library */
    atomic_size_t live;       /* not yet released */
    atomic_size_t total;      /* ever allocated */
    atomic_size_t peak;       /* the most that has been live, if one thread allocates at a time */
} byte_counter;

/* It lasts until the test ends. */
byte_counter *byte_counter_new(void);

#endif
