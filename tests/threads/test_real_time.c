/* The real-time contract. Two threads stream through prepared plans of one executor, while a third
 * trains, loads and publishes. From its very first run, each stream's
 * thread counts its allocations, locks, system calls and page faults. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "faults/wrap.h"
#include "threads/together.h"

enum { STREAMS = 2, MOST = 96, LENGTH = 400, WIDTH = 128, EDITIONS = 12 };

/* A sanitizer's runtime makes system calls and page faults of its own. */
#ifdef WF_TEST_SANITIZED
enum { WATCHES_KERNEL = 0 };
#else
enum { WATCHES_KERNEL = 1 };
#endif

/* ---- Counting, for the calling thread ---- */

typedef struct counts {
    long allocator_calls, locks, system_calls, page_faults;
} counts;

static _Thread_local volatile counts so_far;

static void *allocate(void *unused, size_t bytes, size_t alignment) {
    (void)unused;
    so_far.allocator_calls++;
    return aligned_alloc(alignment, bytes);
}

static void release(void *unused, void *memory) {
    (void)unused;
    so_far.allocator_calls++;
    free(memory);
}

WRAP(int, pthread_mutex_lock, (pthread_mutex_t * mutex)) {
    so_far.locks++;
    return REAL(pthread_mutex_lock)(mutex);
}

static void count_system_call(int signal) {
    (void)signal;
    so_far.system_calls++;
}

/* From here on the kernel raises SIGSYS in place of any system call of this thread, but for the
 * three that the test itself needs. */
static bool trap_system_calls(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigreturn, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getrusage, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    return sigaction(SIGSYS, &(struct sigaction){.sa_handler = count_system_call}, NULL) == 0 &&
           prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

static counts count_now(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return (counts){so_far.allocator_calls, so_far.locks, so_far.system_calls,
                    WATCHES_KERNEL ? usage.ru_minflt + usage.ru_majflt : 0};
}

static counts count_since(counts start) {
    const counts now = count_now();
    return (counts){now.allocator_calls - start.allocator_calls, now.locks - start.locks,
                    now.system_calls - start.system_calls, now.page_faults - start.page_faults};
}

/* The stack is the host's, so the host touches it. */
__attribute__((noinline)) static void touch_stack(void) {
    volatile char pages[256 << 10];
    for (size_t at = 0; at < sizeof pages; at += 1024)
        pages[at] = 0;
}

/* ---- The model ---- */

typedef struct studio studio;

typedef struct stream {
    studio *studio;
    weft_plan *plan;
    pthread_t thread;
    float expected[LENGTH], output[LENGTH], probe[MOST][WIDTH];
    atomic_int edition; /* the last that it has seen */
    bool has_trap;
    counts of_streaming, of_control;
    const char *problem;
} stream;

struct studio {
    weft_graph *g;
    weft_value *x, *y, *probe, *update;
    weft_executor *executor;
    float input[LENGTH];
    stream streams[STREAMS];
    atomic_int has_ended;
};

/* The effect has a delay line and an LSTM with state. x is [time, 1, 1]. */
static weft_value *add_effect(weft_graph *g, weft_value *x) {
    x = weft_add(g, x, weft_delay(g, "echo", x, 0, 37));
    weft_recurrent_options carried = WEFT_RECURRENT_DEFAULTS;
    carried.initial_hidden = weft_state(g, "hidden", WEFT_F32, WEFT_SHAPE(1, 1, 32), NULL);
    carried.initial_cell = weft_state(g, "cell", WEFT_F32, WEFT_SHAPE(1, 1, 32), NULL);
    weft_value *hidden, *cell;
    x = weft_nn_lstm(g, "lstm", x, 32, &hidden, &cell, &carried);
    ASSERT_OK(weft_state_next(g, carried.initial_hidden, hidden));
    ASSERT_OK(weft_state_next(g, carried.initial_cell, cell));
    return weft_nn_linear(g, "out", x, 1, NULL);
}

/* In edition e every element of the three variables is e, and so is every element of the probe. A
 * mix of editions, packed weights included, would leave a fraction. Its product is large enough for
 * an ordinary plan to wake the workers. */
static void add_probe(studio *s) {
    weft_graph *g = s->g;
    const weft_initializer zeros = weft_init_fill(0);
    weft_value *variables[] = {
        weft_parameter(g, "probe.matrix", WEFT_F32, WEFT_SHAPE(WIDTH, WIDTH), zeros),
        weft_parameter(g, "probe.bias", WEFT_F32, WEFT_SHAPE(WIDTH), zeros),
        weft_parameter(g, "probe.offset", WEFT_F32, WEFT_SHAPE(WIDTH), zeros)};
    weft_value *silence = weft_mul_scalar(g, weft_reshape(g, s->x, WEFT_SHAPE(-1, 1)), 0);
    weft_value *rows =
        weft_add(g, weft_add_scalar(g, silence, 0.5 / WIDTH), weft_zeros_like(g, variables[1]));
    weft_value *rest = weft_add(g, weft_mul_scalar(g, variables[1], 0.375),
                                weft_mul_scalar(g, variables[2], 0.125));
    s->probe = weft_linear(g, rows, variables[0], rest);
    for (int i = 0; i < 3; i++)
        variables[i] = weft_assign(g, variables[i], weft_add_scalar(g, variables[i], 1));
    s->update = weft_group(g, (weft_values){variables, 3});
}

/* ---- The streams ---- */

static const char *check_probe(stream *self, int size) {
    const int edition = (int)self->probe[0][0];
    for (int i = 0; i < size * WIDTH; i++)
        if (self->probe[i / WIDTH][i % WIDTH] != (float)edition)
            return "a run saw a mix of weights";
    if (edition < atomic_load_explicit(&self->edition, memory_order_relaxed))
        return "a run saw older weights than the one before";
    atomic_store_explicit(&self->edition, edition, memory_order_relaxed);
    return NULL;
}

/* The whole input, in blocks whose sizes differ between the streams. Returns what went wrong. */
static const char *play(stream *self, weft_plan *plan, float *output) {
    const studio *s = self->studio;
    int size = self == s->streams ? 0 : MOST - 1;
    if (weft_reset_state(plan))
        return "a reset failed";
    for (int at = 0; at < LENGTH; at += size) {
        size = 1 + (size * size + at) % MOST / (at % 3 ? 1 : 8);
        size = size < LENGTH - at ? size : LENGTH - at;
        if (weft_feed(plan, s->x, WEFT_TENSOR(s->input + at, size, 1, 1)) || weft_run(plan) ||
            weft_fetch(plan, s->y, WEFT_TENSOR(output + at, size, 1, 1)) ||
            weft_fetch(plan, s->probe, WEFT_TENSOR(&self->probe[0][0], size, WIDTH)))
            return "a feed, run or fetch failed";
        if (check_probe(self, size))
            return check_probe(self, size);
    }
    return NULL;
}

static const char *play_until_the_end(stream *self) {
    for (bool is_last = false; !is_last;) {
        is_last = atomic_load_explicit(&self->studio->has_ended, memory_order_acquire);
        const char *problem = play(self, self->plan, self->output);
        for (int i = 0; !problem && i < LENGTH; i++)
            if (self->output[i] != self->expected[i])
                problem = "the output is not that of an ordinary plan";
        if (problem)
            return problem;
    }
    return NULL;
}

/* Does one of each thing that is counted, to show that the counters work. */
static counts count_control(void) {
    static _Thread_local pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    const counts start = count_now();
    release(NULL, NULL);
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
    syscall(SYS_getppid);
    return count_since(start);
}

static void *be_a_stream(void *argument) {
    stream *self = argument;
    touch_stack();
    self->has_trap = WATCHES_KERNEL && trap_system_calls();
    self->of_control = count_control();
    const counts start = count_now();
    const char *problem = play_until_the_end(self);
    self->of_streaming = count_since(start);
    self->problem = problem;
    self->edition = problem ? EDITIONS : self->edition; /* so that nobody waits for it */
    if (self->has_trap) /* the C library's own way out makes other calls */
        syscall(SYS_exit, 0);
    return NULL;
}

/* ---- The publisher ---- */

static void wait_for_a_stream(const studio *s, int edition) {
    const stream *each = &s->streams[edition % STREAMS];
    while (atomic_load_explicit(&each->edition, memory_order_relaxed) < edition)
        sched_yield();
}

/* Each edition is a training step, and every other one then goes through a checkpoint. */
static void train_and_publish(studio *s) {
    enum { CAPACITY = 1 << 19 };
    char *file = test_allocate(CAPACITY, 1);
    weft_plan *trainer = weft_compile(s->executor, WEFT_TRAIN, WEFT_VALUES(s->update), NULL);
    for (int edition = 1; edition <= EDITIONS; edition++) {
        size_t size;
        ASSERT_OK(weft_run(trainer));
        if (edition % 2) {
            ASSERT_OK(weft_save_to_memory(s->executor, file, CAPACITY, &size, NULL));
            ASSERT_OK(weft_load_from_memory(s->executor, file, size, NULL));
        }
        for (int i = 0; i < 8;
             i++) /* repeated, to race with the streams as they take up an edition */
            ASSERT_OK(weft_publish(s->executor));
        wait_for_a_stream(s, edition);
    }
    s->has_ended = true;
}

static void check_stream(const stream *self) {
    ck_assert_msg(!self->problem, "%s", self->problem);
    ck_assert_int_eq(self->edition, EDITIONS);
    ck_assert_int_eq(self->of_control.allocator_calls, 1);
    ck_assert_int_eq(self->of_control.locks, 1);
    ck_assert_int_eq(self->of_control.system_calls, self->has_trap);
    ck_assert_int_eq(self->of_streaming.allocator_calls, 0);
    ck_assert_int_eq(self->of_streaming.locks, 0);
    ck_assert_int_eq(self->of_streaming.system_calls, 0);
    ck_assert_int_eq(self->of_streaming.page_faults, 0);
}

TEST(streams_never_allocate_lock_or_enter_the_kernel_while_weights_are_published) {
    studio *s = test_allocate(1, sizeof *s);
    s->g = weft_graph_new();
    s->x = weft_input(s->g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 1, 1));
    s->y = add_effect(s->g, s->x);
    add_probe(s);
    memcpy(s->input, test_random(WEFT_F32, WEFT_SHAPE(LENGTH), -1, 1, 1).data, sizeof s->input);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.allocator = &(weft_allocator){sizeof(weft_allocator), NULL, allocate, release};
    options.threads = 3;
    s->executor = weft_executor_new(s->g, &options);
    for (stream *each = s->streams; each < s->streams + STREAMS; each++) {
        *each =
            (stream){s, weft_compile(s->executor, WEFT_INFER, WEFT_VALUES(s->y, s->probe), NULL)};
        ASSERT_OK(weft_prepare(each->plan, NULL, MOST));
    }
    weft_executor *other = weft_executor_new(s->g, NULL);
    weft_plan *ordinary = weft_compile(other, WEFT_INFER, WEFT_VALUES(s->y, s->probe), NULL);
    for (stream *each = s->streams; each < s->streams + STREAMS; each++)
        ck_assert_msg(!play(each, ordinary, each->expected), "%s", weft_last_error());
    weft_executor_free(other);

    for (stream *each = s->streams; each < s->streams + STREAMS; each++)
        ck_assert_int_eq(pthread_create(&each->thread, NULL, be_a_stream, each), 0);
    train_and_publish(s);
    for (stream *each = s->streams; each < s->streams + STREAMS; each++) {
        ck_assert_int_eq(pthread_join(each->thread, NULL), 0);
        check_stream(each);
    }
    if (!s->streams[0].has_trap)
        test_leave_out("Counting a real-time run's system calls",
                       WATCHES_KERNEL ? "seccomp is not available" : "a sanitizer makes its own");
    weft_executor_free(s->executor);
    weft_graph_free(s->g);
}
