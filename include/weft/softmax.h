#ifndef WEFT_SOFTMAX_H
#define WEFT_SOFTMAX_H

#include <weft/graph.h>

#endif
