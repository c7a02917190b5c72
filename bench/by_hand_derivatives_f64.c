/* The same baselines for doubles. */
#define IN_F64
#include "by_hand_derivatives.c" // NOLINT(bugprone-suspicious-include)
