/* Whether the processor adds four products of bytes to a 32-bit sum in one instruction: AVX-512's
 * VNNI on x86-64, or SDOT on AArch64. Unlike wf_processor_features(), a kernel can afford to ask
 * this on every call. */
#ifndef WF_PLATFORM_BYTE_DOT_H
#define WF_PLATFORM_BYTE_DOT_H

#include <stdbool.h>

bool wf_has_byte_dot(void);

#endif
