/* WRAP(int, close, (int file)) { ... REAL(close)(file) ... } stands in for a function that
 * Faults.cmake names. */
#ifndef WF_TESTS_FAULTS_WRAP_H
#define WF_TESTS_FAULTS_WRAP_H

#define REAL(name) __real_##name
#define WRAP(result, name, parameters)                                                             \
    result REAL(name) parameters;                                                                  \
    result __wrap_##name parameters;                                                               \
    result __wrap_##name parameters

#endif
