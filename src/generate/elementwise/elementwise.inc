/* The helpers and constants that the elementwise formulas mention. elementwise.c makes the kernels
 * themselves, since their operands and their loops differ from step to step. */
#include "ops/elementwise/formulas.h"
#include "ops/elementwise/functions.h"
