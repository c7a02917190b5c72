#ifndef WEFT_REDUCE_H
#define WEFT_REDUCE_H

#include <weft/graph.h>

#endif
