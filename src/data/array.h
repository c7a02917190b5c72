/* Owning arrays, and what the readers of data files share. */
#ifndef WF_DATA_ARRAY_H
#define WF_DATA_ARRAY_H

#include <weft/data.h>

#include "io/file.h"

struct weft_array {
    weft_tensor tensor;
    weft_allocator allocator;
};

/* The elements are not initialised. */
weft_status wf_array_new(const weft_allocator *allocator, weft_dtype dtype, const weft_shape *shape,
                         weft_array **array);

/* How a file holds an element. */
typedef struct wf_encoding {
    weft_dtype dtype; /* that it is read as, which is wider for the integers that Weft lacks */
    int bytes;
    bool is_signed, is_big_endian;
} wf_encoding;

/* WEFT_ERROR_FORMAT for a header's shape that is absurd, or that `bytes` of elements do not fit. */
weft_status wf_check_stored_shape(const weft_shape *shape);
weft_status wf_check_stored_size(const weft_shape *shape, wf_encoding encoding, uint64_t bytes);

/* Turns the file's bytes, lying at the start of the tensor's memory, into its elements. */
void wf_decode_elements(const weft_tensor *tensor, wf_encoding encoding);

/* On failure it may leave an array for the caller to free. */
typedef weft_status wf_array_parser(const wf_source *source, const weft_allocator *allocator,
                                    weft_array **array);

weft_array *wf_read_array(wf_array_parser *parse, const char *path,
                          const weft_array_options *options);
weft_array *wf_read_array_from_memory(wf_array_parser *parse, const void *bytes, size_t size,
                                      const weft_array_options *options);

#endif
