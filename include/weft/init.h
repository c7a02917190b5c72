#ifndef WEFT_INIT_H
#define WEFT_INIT_H

#include <weft/graph.h>

#endif
