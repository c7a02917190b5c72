/* Preconditions of internal functions, above all of kernels.
 *
 * A debug build stops at a broken one, so that a debugger or a test shows the caller at fault. A
 * build with NDEBUG, as every release is, does not evaluate them and so never aborts. Whatever a
 * user can get wrong needs a real check and an error instead. */
#ifndef WF_BASE_REQUIRE_H
#define WF_BASE_REQUIRE_H

#ifdef NDEBUG
#define WF_REQUIRE(condition) ((void)sizeof(!(condition)))
#else
#define WF_REQUIRE(condition) ((condition) ? (void)0 : __builtin_trap())
#endif

#endif
