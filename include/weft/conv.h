#ifndef WEFT_CONV_H
#define WEFT_CONV_H

#include <weft/graph.h>

#endif
