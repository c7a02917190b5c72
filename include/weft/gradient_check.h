#ifndef WEFT_GRADIENT_CHECK_H
#define WEFT_GRADIENT_CHECK_H

#include <weft/graph.h>

#endif
