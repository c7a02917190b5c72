#include "data/array.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "base/options.h"
#include "base/tensor.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the readers assume little-endian hosts");

static weft_status allocator_of(const weft_array_options *given, weft_allocator *allocator) {
    weft_array_options options = WEFT_ARRAY_DEFAULTS;
    WF_TRY(WF_READ_OPTIONS(&options, given));
    return wf_choose_allocator(allocator, options.allocator, NULL);
}

weft_status wf_array_new(const weft_allocator *allocator, weft_dtype dtype, const weft_shape *shape,
                         weft_array **array) {
    /* Making a view checks the dtype and the shape. Any pointer will do for its memory so far. */
    weft_tensor tensor = weft_tensor_view(allocator, dtype, *shape, 0);
    WF_TRY(wf_check_tensor(&tensor));
    const size_t header = (size_t)wf_round_up(sizeof(weft_array), WF_ALIGNMENT);
    char *memory = wf_allocate(allocator, header + (size_t)wf_tensor_bytes(&tensor));
    if (!memory)
        return WEFT_ERROR_MEMORY;
    tensor.data = memory + header;
    *array = (weft_array *)memory;
    **array = (weft_array){tensor, *allocator};
    return WEFT_OK;
}

weft_array *weft_array_new(weft_dtype dtype, weft_shape shape, const weft_array_options *options) {
    weft_allocator allocator;
    weft_array *array;
    if (allocator_of(options, &allocator) || wf_array_new(&allocator, dtype, &shape, &array))
        return NULL;
    memset(array->tensor.data, 0, (size_t)wf_tensor_bytes(&array->tensor));
    return array;
}

void weft_array_free(weft_array *array) {
    if (array) {
        const weft_allocator allocator = array->allocator;
        wf_release(&allocator, array);
    }
}

weft_tensor weft_array_tensor(const weft_array *array) {
    return array ? array->tensor : (weft_tensor){0};
}

weft_status wf_check_stored_shape(const weft_shape *shape) {
    if (wf_check_shape(shape) == WEFT_OK)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_FORMAT,
                   "the header's shape %s is too large: the limit is 2^45 elements",
                   WF_SHAPE_TEXT(shape));
}

weft_status wf_check_stored_size(const weft_shape *shape, wf_encoding encoding, uint64_t bytes) {
    const uint64_t needed = (uint64_t)(wf_count(shape) * encoding.bytes);
    if (bytes == needed)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_FORMAT,
                   "%s: shape %s takes %" PRIu64 " bytes, but there are %" PRIu64,
                   bytes < needed ? "truncated" : "too long", WF_SHAPE_TEXT(shape), needed, bytes);
}

static void reverse_bytes(unsigned char *element, int bytes) {
    for (int low = 0, high = bytes - 1; low < high; low++, high--) {
        const unsigned char byte = element[low];
        element[low] = element[high];
        element[high] = byte;
    }
}

void wf_decode_elements(const weft_tensor *tensor, wf_encoding encoding) {
    unsigned char *bytes = tensor->data;
    const int64_t count = wf_count(&tensor->shape);
    if (encoding.is_big_endian && encoding.bytes > 1)
        for (int64_t i = 0; i < count; i++)
            reverse_bytes(bytes + i * encoding.bytes, encoding.bytes);
    if (encoding.dtype == WEFT_BOOL)
        for (int64_t i = 0; i < count; i++)
            bytes[i] = bytes[i] != 0;
    if (encoding.bytes == wf_dtype_bytes(encoding.dtype))
        return;
    /* Backwards, since each wide element overwrites the narrow ones after it. */
    const int64_t sign_bit = encoding.is_signed ? INT64_C(1) << (8 * encoding.bytes - 1) : 0;
    for (int64_t i = count - 1; i >= 0; i--) {
        int64_t bits = 0;
        memcpy(&bits, bytes + i * encoding.bytes, (size_t)encoding.bytes);
        wf_store_integer(bytes, encoding.dtype, i, (bits ^ sign_bit) - sign_bit);
    }
}

static weft_array *parse_and_close(wf_array_parser *parse, wf_source *source, weft_status opened,
                                   const weft_array_options *options) {
    weft_allocator allocator;
    weft_array *array = NULL;
    if (opened || allocator_of(options, &allocator) || parse(source, &allocator, &array)) {
        wf_fail_within("%s", source->name);
        weft_array_free(array);
        array = NULL;
    }
    wf_source_close(source);
    return array;
}

weft_array *wf_read_array(wf_array_parser *parse, const char *path,
                          const weft_array_options *options) {
    wf_source source;
    return parse_and_close(parse, &source, wf_source_open(&source, path), options);
}

weft_array *wf_read_array_from_memory(wf_array_parser *parse, const void *bytes, size_t size,
                                      const weft_array_options *options) {
    wf_source source;
    return parse_and_close(parse, &source, wf_source_from_memory(&source, bytes, size), options);
}
