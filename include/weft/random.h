#ifndef WEFT_RANDOM_H
#define WEFT_RANDOM_H

#include <weft/graph.h>

#endif
