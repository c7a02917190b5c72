#ifndef WEFT_DATA_H
#define WEFT_DATA_H

#include <weft/graph.h>

#endif
