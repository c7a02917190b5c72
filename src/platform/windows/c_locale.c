#include "platform/c_locale.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "platform/windows/system.h"

/* Returns the name of the locale before the change, which the caller frees, or NULL. */
static char *change_to_c(void) {
    char *earlier = _strdup(setlocale(LC_ALL, NULL));
    if (earlier && strcmp(earlier, "C") != 0)
        (void)setlocale(LC_ALL, "C");
    return earlier;
}

static void change_back(char *earlier) {
    if (strcmp(earlier, "C") != 0)
        (void)setlocale(LC_ALL, earlier);
    free(earlier);
}

#ifdef _UCRT /* The Universal C Runtime can give a thread a locale of its own. */

typedef struct thread_locale {
    int mode;
    char *name;
} thread_locale;

void *wf_enter_c_locale(void) {
    thread_locale *earlier = malloc(sizeof *earlier);
    if (!earlier)
        return NULL;
    earlier->mode = _configthreadlocale(_ENABLE_PER_THREAD_LOCALE);
    earlier->name = change_to_c();
    if (earlier->name)
        return earlier;
    _configthreadlocale(earlier->mode);
    free(earlier);
    return NULL;
}

void wf_leave_c_locale(void *earlier) {
    thread_locale *saved = earlier;
    if (!saved)
        return;
    change_back(saved->name);
    _configthreadlocale(saved->mode);
    free(saved);
}

#else /* msvcrt.dll has one locale for the process. It stays "C" until the last thread leaves. */

static SRWLOCK lock = SRWLOCK_INIT;
static int users;
static char *programs_locale;

void *wf_enter_c_locale(void) {
    AcquireSRWLockExclusive(&lock);
    if (users == 0)
        programs_locale = change_to_c();
    void *earlier = programs_locale;
    users += earlier != NULL;
    ReleaseSRWLockExclusive(&lock);
    return earlier;
}

void wf_leave_c_locale(void *earlier) {
    if (!earlier)
        return;
    AcquireSRWLockExclusive(&lock);
    if (--users == 0)
        change_back(programs_locale);
    ReleaseSRWLockExclusive(&lock);
}

#endif
