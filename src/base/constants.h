/* Mathematical constants, under the names that POSIX gives them. ISO C's <math.h> has none. */
#ifndef WF_BASE_CONSTANTS_H
#define WF_BASE_CONSTANTS_H

#include <math.h>

#ifndef M_PI
#define M_PI 3.141592653589793
#define M_2_PI 0.6366197723675814     /* 2 / pi */
#define M_2_SQRTPI 1.1283791670955126 /* 2 / sqrt(pi) */
#define M_SQRT1_2 0.7071067811865476  /* sqrt(1 / 2) */
#define M_LN2 0.6931471805599453
#define M_LOG2E 1.4426950408889634
#endif

#endif
