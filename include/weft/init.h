/* The usual initialisers, as PyTorch defines them. Each only fills a struct, on any thread, and
 * cannot fail; weft_variable() checks it. The fans of a weight [out, in, kernel...] are in and out,
 * each times the kernel's size. */
#ifndef WEFT_INIT_H
#define WEFT_INIT_H

#include <weft/graph.h>

WEFT_API weft_initializer weft_init_fill(double number);
WEFT_API weft_initializer weft_init_uniform(double low, double high);
WEFT_API weft_initializer weft_init_normal(double mean, double deviation);

/* Borrows the tensor until the variable has been built, which copies and converts it. */
WEFT_API weft_initializer weft_init_copy(const weft_tensor *tensor);

/* The standard deviation is gain * sqrt(2 / (fan_in + fan_out)). */
WEFT_API weft_initializer weft_init_xavier_uniform(weft_shape weight, double gain);
WEFT_API weft_initializer weft_init_xavier_normal(weft_shape weight, double gain);

/* The standard deviation is gain / sqrt(fan_in). The gain for ReLU is sqrt(2). */
WEFT_API weft_initializer weft_init_kaiming_uniform(weft_shape weight, double gain);
WEFT_API weft_initializer weft_init_kaiming_normal(weft_shape weight, double gain);

#endif
