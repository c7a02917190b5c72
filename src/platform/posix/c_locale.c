#include "platform/c_locale.h"

#include <locale.h>
#include <stddef.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

void *wf_enter_c_locale(void) {
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return plain ? uselocale(plain) : NULL;
}

void wf_leave_c_locale(void *earlier) {
    if (earlier)
        freelocale(uselocale(earlier));
}
