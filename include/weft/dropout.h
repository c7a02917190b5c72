#ifndef WEFT_DROPOUT_H
#define WEFT_DROPOUT_H

#include <weft/graph.h>

#endif
