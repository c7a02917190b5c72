#include "base/error.h"
#include "dist/transport.h"

weft_status wf_open_transport(const void *supplied, bool launched, const weft_allocator *allocator,
                              wf_transport **transport) {
    (void)allocator;
    *transport = NULL;
    if (supplied || launched)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "Weft was built without MPI, so it has one rank: "
                                               "install MPI and build it again");
    return WEFT_OK;
}
