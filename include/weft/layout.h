#ifndef WEFT_LAYOUT_H
#define WEFT_LAYOUT_H

#include <weft/graph.h>

#endif
