#ifndef WEFT_POOLING_H
#define WEFT_POOLING_H

#include <weft/graph.h>

#endif
