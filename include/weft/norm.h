#ifndef WEFT_NORM_H
#define WEFT_NORM_H

#include <weft/graph.h>

#endif
