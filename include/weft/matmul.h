#ifndef WEFT_MATMUL_H
#define WEFT_MATMUL_H

#include <weft/graph.h>

#endif
