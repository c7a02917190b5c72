/* Forks and signals. ThreadSanitizer cannot follow a child that starts threads, so these tests are
 * not in tests/threads. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/fixtures.h"

/* A child cannot use Check's assertions. One that hangs dies of an alarm. */
#define EXPECT(condition) ((condition) ? (void)0 : fail_child(#condition))

static void fail_child(const char *condition) {
    (void)fprintf(stderr, "not %s; last error: %s\n", condition, weft_last_error());
    _exit(1);
}

static struct {
    weft_graph *graph;
    weft_value *x, *w, *y;
    weft_executor *executor;
    weft_plan *plan;
    void (*in_node)(void), (*in_update)(void);
    sem_t has_paused, may_go_on;
    int callbacks;
    sigset_t mask;
} the;

static weft_status infer_copy(weft_infer_context *context) {
    return weft_infer_output(context, 0, WEFT_F32, WEFT_SHAPE(1));
}

static weft_status copy(weft_compute_context *context) {
    if (the.in_node)
        the.in_node();
    return weft_tensor_copy(*weft_compute_output(context, 0), *weft_compute_input(context, 0));
}

static weft_status infer_increment(weft_infer_context *context) {
    weft_infer_use(context, 0, WEFT_USE_UPDATE);
    return weft_infer_output(context, 0, WEFT_F32, WEFT_SHAPE(0));
}

static weft_status increment(weft_compute_context *context) {
    ++*(float *)weft_compute_input(context, 0)->data;
    if (the.in_update)
        the.in_update();
    return WEFT_OK;
}

/* y = x + w, and then w goes up by one. x is 10, and w starts at 0. */
static void set_up(void) {
    static const weft_op copy_op = {sizeof copy_op, "copy_of", 1, 1, 1, .infer_shape = infer_copy,
                                    .compute = copy};
    static const weft_op increment_op = {
        sizeof increment_op, "increment", 1, 1, 1, .infer_shape = infer_increment,
        .compute = increment};
    memset(&the, 0, sizeof the);
    ck_assert(!sem_init(&the.has_paused, 0, 0) && !sem_init(&the.may_go_on, 0, 0));
    weft_graph *g = the.graph = weft_graph_new();
    the.x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(1));
    the.w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(1), weft_init_fill(0));
    the.y = weft_apply(g, weft_register_op(g, &copy_op), WEFT_VALUES(weft_add(g, the.x, the.w)),
                       NULL, NULL);
    weft_value *update =
        weft_apply(g, weft_register_op(g, &increment_op), WEFT_VALUES(the.w), NULL, NULL);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 2;
    the.executor = weft_executor_new(g, &options);
    the.plan = weft_compile(the.executor, WEFT_TRAIN, WEFT_VALUES(the.y, update), NULL);
    ASSERT_OK(weft_feed(the.plan, the.x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), 10)));
}

static void tear_down(void) {
    weft_executor_free(the.executor);
    weft_graph_free(the.graph);
}

static void in_child(void (*body)(void)) {
    const pid_t child = fork();
    ck_assert_int_ge(child, 0);
    if (child == 0) {
        (void)signal(SIGALRM, SIG_DFL);
        alarm(60);
        the.in_node = the.in_update = NULL;
        body();
        _exit(0);
    }
    int status = 0;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_msg(WIFEXITED(status), "the child died of signal %d", WTERMSIG(status));
    ck_assert_int_eq(WEXITSTATUS(status), 0);
}

static void pause_for_fork(void) {
    sem_post(&the.has_paused);
    sem_wait(&the.may_go_on);
}

static void count_callback(void *user_data, weft_status status) {
    (void)user_data, (void)status;
    the.callbacks++;
}

static void pause_in_callback(void *user_data, weft_status status) {
    count_callback(user_data, status);
    pause_for_fork();
}

static bool has_run(int times) {
    float y = 0, w = 0;
    return !weft_fetch(the.plan, the.y, weft_tensor_view(&y, WEFT_F32, WEFT_SHAPE(1), 0)) &&
           !weft_read_variable(the.executor, the.w,
                               weft_tensor_view(&w, WEFT_F32, WEFT_SHAPE(1), 0)) &&
           y == (float)(9 + times) && w == (float)times;
}

static void wait_and_go_on(void) {
    const int callbacks = the.callbacks;
    EXPECT(weft_wait(the.plan) == WEFT_OK && has_run(1) && the.callbacks == callbacks);
    EXPECT(weft_start(the.plan, count_callback, NULL) == WEFT_OK);
    EXPECT(weft_wait(the.plan) == WEFT_OK && has_run(2) && the.callbacks == callbacks + 1);
    tear_down();
}

static void free_the_plan_and_go_on(void) {
    weft_plan_free(the.plan);
    const float one = 1;
    EXPECT(!weft_write_variable(the.executor, the.w,
                                weft_tensor_view(&one, WEFT_F32, WEFT_SHAPE(1), 0)));
    tear_down();
}

static void be_refused(void) {
    EXPECT(weft_wait(the.plan) == WEFT_ERROR_STATE && strstr(weft_last_error(), "was forked"));
    EXPECT(weft_run(the.plan) == WEFT_ERROR_STATE && strstr(weft_last_error(), "was forked"));
    tear_down();
}

enum { IN_A_NODE, IN_AN_UPDATE, IN_THE_CALLBACK, AFTER_THE_WAIT, MOMENTS };

REPEATED_TEST(a_child_inherits_a_started_run, MOMENTS) {
    set_up();
    the.in_node = _i == IN_A_NODE ? pause_for_fork : NULL;
    the.in_update = _i == IN_AN_UPDATE ? pause_for_fork : NULL;
    ASSERT_OK(
        weft_start(the.plan, _i == IN_THE_CALLBACK ? pause_in_callback : count_callback, NULL));
    if (_i == AFTER_THE_WAIT)
        ASSERT_OK(weft_wait(the.plan));
    else
        sem_wait(&the.has_paused);
    in_child(tear_down);
    in_child(_i == IN_AN_UPDATE ? be_refused : wait_and_go_on);
    if (_i != IN_AN_UPDATE)
        in_child(free_the_plan_and_go_on);
    sem_post(&the.may_go_on);
    ASSERT_OK(weft_wait(the.plan));
    ck_assert(has_run(1) && the.callbacks == 1);
    tear_down();
}

/* ---- Signals ---- */

enum { ELEMENTS = 1 << 20 };

static void set_up_negation(void) {
    the.graph = weft_graph_new();
    the.x = weft_input(the.graph, "x", WEFT_F32, WEFT_SHAPE(ELEMENTS));
    the.y = weft_neg(the.graph, the.x);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 2;
    the.executor = weft_executor_new(the.graph, &options);
    the.plan = weft_compile(the.executor, WEFT_INFER, WEFT_VALUES(the.y), NULL);
}

static void finish_negation(void) {
    weft_tensor y;
    EXPECT(weft_wait(the.plan) == WEFT_OK && weft_result(the.plan, the.y, &y) == WEFT_OK);
    for (int i = 0; i < ELEMENTS; i++)
        EXPECT(((float *)y.data)[i] == -2);
    tear_down();
}

TEST(a_child_finishes_a_reading_run_wherever_the_fork_finds_it) {
    set_up_negation();
    ASSERT_OK(weft_feed(the.plan, the.x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(ELEMENTS), 2)));
    for (unsigned microseconds = 0; microseconds < 400; microseconds += 40) {
        ASSERT_OK(weft_start(the.plan, NULL, NULL));
        usleep(microseconds);
        in_child(finish_negation);
        ASSERT_OK(weft_wait(the.plan));
    }
    tear_down();
}

static void leave_quietly(int number) {
    (void)number;
    _exit(0);
}

static void read_a_truncated_file(void) {
    const size_t bytes = ELEMENTS * sizeof(float);
    const int file = memfd_create("input", 0);
    EXPECT(file >= 0 && ftruncate(file, (off_t)bytes) == 0);
    const void *mapped = mmap(NULL, bytes, PROT_READ, MAP_SHARED, file, 0);
    set_up_negation();
    EXPECT(
        !weft_bind(the.plan, the.x, weft_tensor_view(mapped, WEFT_F32, WEFT_SHAPE(ELEMENTS), 0)));
    EXPECT(ftruncate(file, (off_t)bytes / 2) == 0 && signal(SIGBUS, leave_quietly) != SIG_ERR);
    EXPECT(weft_start(the.plan, NULL, NULL) == WEFT_OK); /* so only the library's threads read */
    (void)weft_wait(the.plan);
    EXPECT(!"the handler has run");
}

TEST(the_programs_handler_sees_a_fault_on_a_thread_of_the_library) {
    in_child(read_a_truncated_file);
}

static void note_mask(void) {
    pthread_sigmask(SIG_SETMASK, NULL, &the.mask);
}

static void note_mask_in_callback(void *user_data, weft_status status) {
    (void)user_data, (void)status;
    note_mask();
}

REPEATED_TEST(the_users_code_has_the_mask_of_the_thread_that_started_the_run, 2) {
    set_up();
    the.in_node = _i ? note_mask : NULL;
    static const int numbers[] = {SIGUSR1, SIGUSR2};
    for (int i = 0; i < 2; i++) {
        sigset_t one, before;
        sigemptyset(&one);
        sigaddset(&one, numbers[i]);
        pthread_sigmask(SIG_SETMASK, &one, &before);
        ASSERT_OK(weft_start(the.plan, _i ? NULL : note_mask_in_callback, NULL));
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        ASSERT_OK(weft_wait(the.plan));
        for (int number = 1; number <= SIGSYS; number++)
            ck_assert_int_eq(sigismember(&the.mask, number), number == numbers[i]);
    }
    tear_down();
}

static void wait_for_own_signal(void) {
    set_up();
    EXPECT(weft_start(the.plan, count_callback, NULL) == WEFT_OK && weft_wait(the.plan) == WEFT_OK);
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &one, NULL);
    EXPECT(kill(getpid(), SIGUSR1) == 0); /* which ends the process if any thread takes it */
    int number = 0;
    EXPECT(sigwait(&one, &number) == 0 && number == SIGUSR1);
}

TEST(idle_threads_take_none_of_the_programs_signals) {
    in_child(wait_for_own_signal);
}
