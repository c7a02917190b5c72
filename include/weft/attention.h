#ifndef WEFT_ATTENTION_H
#define WEFT_ATTENTION_H

#include <weft/graph.h>

#endif
