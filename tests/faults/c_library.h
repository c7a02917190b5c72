/* TEST_THREAD and TEST_MALLOC. */
#ifndef WF_TESTS_FAULTS_C_LIBRARY_H
#define WF_TESTS_FAULTS_C_LIBRARY_H

#include <stdlib.h>

/* A sanitizer has a malloc of its own, and only glibc's can be called under another name. */
#if defined(__GLIBC__) && !defined(WF_TEST_SANITIZED)
#define TEST_HOOKS_MALLOC 1
#else
#define TEST_HOOKS_MALLOC 0
#endif

#endif
