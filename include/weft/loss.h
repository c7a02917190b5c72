#ifndef WEFT_LOSS_H
#define WEFT_LOSS_H

#include <weft/graph.h>

#endif
