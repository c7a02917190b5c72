/* Putting one thread in the "C" locale for a while. The C library then reads and writes numbers
 * with a decimal point, whatever locale the host program has chosen. */
#ifndef WF_PLATFORM_C_LOCALE_H
#define WF_PLATFORM_C_LOCALE_H

/* Returns the locale that the calling thread had, or NULL if there is no memory for the change. */
void *wf_enter_c_locale(void);

/* Takes what wf_enter_c_locale() returned. It does nothing for NULL. */
void wf_leave_c_locale(void *earlier);

#endif
