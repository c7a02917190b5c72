#ifndef WEFT_INDEXING_H
#define WEFT_INDEXING_H

#include <weft/graph.h>

#endif
