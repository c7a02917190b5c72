#include "threads/together.h"

#include <pthread.h>
#include <stdio.h>

typedef struct job {
    weft_status (*work)(void *shared, int index);
    void *shared;
    int index;
    pthread_barrier_t *start;
    pthread_t thread;
    weft_status status;
    char message[WF_MESSAGE_BYTES];
} job;

static void *do_job(void *argument) {
    job *j = argument;
    pthread_barrier_wait(j->start);
    j->status = j->work(j->shared, j->index);
    (void)snprintf(j->message, sizeof j->message, "%s", weft_last_error());
    return NULL;
}

void run_together(weft_status (*work)(void *shared, int index), void *shared) {
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, THREADS);
    job jobs[THREADS];
    for (int i = 0; i < THREADS; i++) {
        jobs[i] = (job){work, shared, i, &start};
        ck_assert_int_eq(pthread_create(&jobs[i].thread, NULL, do_job, &jobs[i]), 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(jobs[i].thread, NULL);
    pthread_barrier_destroy(&start);
    for (int i = 0; i < THREADS; i++)
        ck_assert_msg(jobs[i].status == WEFT_OK, "thread %d: %s", i, jobs[i].message);
}
