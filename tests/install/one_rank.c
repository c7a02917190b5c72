#include <string.h>

#include <weft/distributed.h>

/* Its errors must reach the core library's weft_last_error(). */
int main(void) {
    weft_communicator_options options = WEFT_COMMUNICATOR_DEFAULTS;
    options.bucket_bytes = -1;
    const bool refused = !weft_communicator_new(&options) && strstr(weft_last_error(), "bucket");
    weft_communicator *communicator = weft_communicator_new(NULL);
    const int size = weft_communicator_size(communicator);
    weft_communicator_free(communicator);
    return !(refused && size == 1);
}
