/* Makes the calls that record.c recorded, with the generated code, and compares the results. It is
 * plain C99, so that it runs on every target. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "net.h"
#include "ports.h"

#define TOLERANCE 1e-4
#define STEPS 20

static net model;
static FILE *recording;
static double largest_difference;
static size_t deepest_stack;

static void check(int succeeded, const char *message) {
    if (!succeeded) {
        printf("%s\n", message);
        exit(1);
    }
}

#ifdef __PICOLIBC__
/* The stack is filled with a pattern before a call, and the lowest word that has lost it shows how
 * deep the call went. These are macros so that they use no stack themselves. */
extern uint32_t __heap_end[]; /* the stack's lowest word, from the linker's script */
static uint32_t *stack_pointer;
#define PATTERN 0x5a3cc3a5u
#define FILL_STACK()                                                                               \
    do {                                                                                           \
        __asm__ volatile("mov %0, sp" : "=r"(stack_pointer));                                      \
        for (volatile uint32_t *word = __heap_end; word < stack_pointer; word++)                   \
            *word = PATTERN;                                                                       \
    } while (0)
#define MEASURE_STACK()                                                                            \
    do {                                                                                           \
        volatile uint32_t *word = __heap_end;                                                      \
        while (word < stack_pointer && *word == PATTERN)                                           \
            word++;                                                                                \
        const size_t depth = sizeof *word * (size_t)(stack_pointer - word);                        \
        deepest_stack = depth > deepest_stack ? depth : deepest_stack;                             \
        check(depth > 0 && word > __heap_end, "the stack could not be measured");                  \
    } while (0)
#else
#define FILL_STACK() (void)0
#define MEASURE_STACK() (void)0
#endif

static void read_bytes(void *to, size_t count) {
    check(fread(to, 1, count, recording) == count, "the recording is cut short");
}

static void compare(const real *actual, size_t count) {
    for (size_t i = 0; i < count; i++) {
        real expected;
        read_bytes(&expected, sizeof expected);
        const double difference = fabs((double)actual[i] - expected);
        check(isfinite(difference), "a result is not finite");
        largest_difference = fmax(largest_difference, difference);
    }
}

static void replay_call(int trains) {
    read_bytes(x, sizeof x);
    if (trains)
        read_bytes(target, sizeof target);
    real loss = 0;
    FILL_STACK();
    const int failed = trains ? net_train(&model, x, target, &loss) : net_run(&model, x, y);
    MEASURE_STACK();
    check(!failed, "a call failed");
    compare(trains ? &loss : y, trains ? 1 : sizeof y / sizeof *y);
}

static void compare_weight(void) {
    char name[128];
    check(fgets(name, sizeof name, recording) != NULL, "the recording is cut short");
    name[strcspn(name, "\n")] = 0;
    const net_tensor *tensor = net_tensors;
    while (strcmp(tensor->name, name) != 0)
        check(++tensor < net_tensors + NET_TENSOR_COUNT, "a weight is not among the trained ones");
    compare((const real *)((const char *)&model + tensor->offset), tensor->bytes / sizeof(real));
}

int main(void) {
    recording = fopen("recording", "rb");
    check(recording != NULL, "there is no recording");
    check(sizeof model == NET_BYTES, "the struct does not have the size that its header states");
    memset(&model, 0xff, sizeof model); /* net_init() must not rely on zeros */
    net_init(&model);
    int steps = 0;
    for (int letter; (letter = fgetc(recording)) != EOF; steps += letter == 't') {
        if (letter == 'w')
            compare_weight();
        else
            replay_call(letter == 't');
    }

    printf("differs by %.1e; a struct of %ld bytes", largest_difference, (long)sizeof model);
    if (deepest_stack)
        printf("; a stack of %ld, of the stated %d", (long)deepest_stack, NET_STACK_BYTES);
    printf("\n");
    check(steps == STEPS, "the recording has the wrong number of steps");
    check(largest_difference <= TOLERANCE, "that is too far from the library");
    check(deepest_stack <= NET_STACK_BYTES, "that is too much stack");
    return 0;
}
