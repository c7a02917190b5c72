#ifndef WEFT_OPTIM_H
#define WEFT_OPTIM_H

#include <weft/graph.h>

#endif
