/* Scenarios for test_sweep() that use a small model as a program would, on test_device(). Each
 * call is RETRIED(), and every result is observed. */
#ifndef WF_TESTS_FAULTS_STORIES_H
#define WF_TESTS_FAULTS_STORIES_H

#include "support/sweep.h"

enum { STORY_COUNT = 9 };

long sweep_story(int story, unsigned points, void (*before_each)(void));

#endif
