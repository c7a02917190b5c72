/* NumPy's .npy: a magic string, a version, the header's length, a header such as
 * {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } and the elements. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/loop.h"
#include "base/tensor.h"
#include "data/array.h"
#include "io/file_kind.h"

#define MAGIC "\x93NUMPY"
enum { MAGIC_BYTES = 6, DATA_ALIGNMENT = 64, MAX_HEADER_BYTES = 10000 /* as in NumPy */ };

/* A dtype is written as the first code that has it, and a code is read as the first dtype. So i8 is
 * read back as i32, on which programs rely that are older than i8. */
static const struct {
    char code[4];
    wf_encoding encoding;
} types[] = {
    {"f4", {WEFT_F32, 4, true, false}},  {"f8", {WEFT_F64, 8, true, false}},
    {"f2", {WEFT_F16, 2, true, false}},  {"V2", {WEFT_BF16, 2, true, false}},
    {"i4", {WEFT_I32, 4, true, false}},  {"i8", {WEFT_I64, 8, true, false}},
    {"u1", {WEFT_U8, 1, false, false}},  {"b1", {WEFT_BOOL, 1, false, false}},
    {"i1", {WEFT_I32, 1, true, false}},  {"i2", {WEFT_I32, 2, true, false}},
    {"u2", {WEFT_I32, 2, false, false}}, {"u4", {WEFT_I64, 4, false, false}},
    {"i1", {WEFT_I8, 1, true, false}},
};

typedef struct header {
    wf_encoding encoding;
    weft_shape shape;
    bool fortran_order;
    uint64_t bytes; /* of everything before the elements */
} header;

static void skip_spaces(const char **text) {
    *text += strspn(*text, " \t\r\n");
}

static bool accept(const char **text, const char *token) {
    skip_spaces(text);
    const bool found = strncmp(*text, token, strlen(token)) == 0;
    *text += found ? strlen(token) : 0;
    return found;
}

static weft_status expected(const char *what) {
    return wf_fail(WEFT_ERROR_FORMAT, "the .npy header is damaged: expected %s", what);
}

static weft_status expect(const char **text, const char *token) {
    return accept(text, token) ? WEFT_OK : expected(token);
}

/* A quoted string of printable ASCII, cut short if need be. */
static weft_status parse_word(const char **text, char word[32]) {
    if (!accept(text, "'") && !accept(text, "\""))
        return expected("a quoted string");
    const char *start = *text, quote = start[-1];
    while (**text >= ' ' && **text <= '~' && **text != quote)
        ++*text;
    if (**text != quote)
        return expected("a closing quote");
    (void)snprintf(word, 32, "%.*s", (int)(*text - start), start);
    ++*text;
    return WEFT_OK;
}

static weft_status parse_type(const char **text, header *found) {
    if (accept(text, "["))
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "arrays of records are not supported");
    char word[32];
    WF_TRY(parse_word(text, word));
    const char *code = word + (*word && strchr("<>|=", *word));
    for (size_t i = 0; i < WF_LENGTH(types); i++) {
        if (strcmp(code, types[i].code) == 0) {
            found->encoding = types[i].encoding;
            found->encoding.is_big_endian = *word == '>';
            return WEFT_OK;
        }
    }
    return wf_fail(WEFT_ERROR_UNSUPPORTED, "the element type '%s' is not supported", word);
}

static weft_status parse_order(const char **text, header *found) {
    found->fortran_order = accept(text, "True");
    return found->fortran_order || accept(text, "False") ? WEFT_OK : expected("True or False");
}

static weft_status parse_shape(const char **text, header *found) {
    weft_shape *shape = &found->shape;
    WF_TRY(expect(text, "("));
    for (shape->rank = 0; !accept(text, ")");) {
        if (shape->rank == WEFT_MAX_RANK)
            return wf_fail(WEFT_ERROR_UNSUPPORTED, "a rank above %d is not supported",
                           WEFT_MAX_RANK);
        if (**text < '0' || **text > '9')
            return expected("a dimension");
        char *end;
        shape->dims[shape->rank++] = strtoll(*text, &end, 10);
        *text = end + (*end == 'L'); /* as Python 2 wrote long integers */
        if (!accept(text, ",") && **text != ')')
            return expected(", or )");
    }
    return wf_check_stored_shape(shape);
}

static weft_status parse_dictionary(const char *text, header *found) {
    static const struct {
        const char *key;
        weft_status (*parse)(const char **text, header *found);
    } entries[] = {{"descr", parse_type}, {"fortran_order", parse_order}, {"shape", parse_shape}};
    bool seen[WF_LENGTH(entries)] = {false};
    WF_TRY(expect(&text, "{"));
    while (!accept(&text, "}")) {
        char key[32];
        WF_TRY(parse_word(&text, key));
        WF_TRY(expect(&text, ":"));
        size_t entry = 0;
        while (entry < WF_LENGTH(entries) && strcmp(key, entries[entry].key) != 0)
            entry++;
        if (entry == WF_LENGTH(entries))
            return expected("descr, fortran_order or shape");
        WF_TRY(entries[entry].parse(&text, found));
        seen[entry] = true;
        if (!accept(&text, ",") && *text != '}')
            return expected(", or }");
    }
    for (size_t entry = 0; entry < WF_LENGTH(entries); entry++)
        if (!seen[entry])
            return expected(entries[entry].key);
    return WEFT_OK;
}

static weft_status read_header(const wf_source *source, header *found) {
    unsigned char start[MAGIC_BYTES + 2];
    WF_TRY(wf_source_read(source, 0, start, sizeof start));
    if (memcmp(start, "PK", 2) == 0)
        return wf_fail(WEFT_ERROR_FORMAT, "this is a zip or .npz archive: unzip it to .npy files");
    if (memcmp(start, MAGIC, MAGIC_BYTES) != 0)
        return wf_fail_as_other_kind(source, "not a .npy file");
    const int version = start[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, ".npy version %d is not supported", version);
    const size_t length_bytes = version == 1 ? 2 : 4;
    uint32_t length = 0;
    WF_TRY(wf_source_read(source, sizeof start, &length, length_bytes));
    found->bytes = sizeof start + length_bytes + length;
    if (found->bytes > source->size)
        return wf_fail(WEFT_ERROR_FORMAT, "truncated: it ends within the header");
    if (length > MAX_HEADER_BYTES)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "the header has %" PRIu32 " bytes; the limit is %d",
                       length, MAX_HEADER_BYTES);
    char text[MAX_HEADER_BYTES + 1];
    WF_TRY(wf_source_read(source, sizeof start + length_bytes, text, length));
    text[length] = '\0';
    return parse_dictionary(text, found);
}

/* Replaces an array whose elements lie in column-major order. */
static weft_status make_row_major(weft_array **array) {
    weft_array *stored = *array;
    weft_tensor from = stored->tensor;
    for (int64_t axis = 0; axis < from.shape.rank; axis++)
        from.strides[axis] = wf_count_between(&from.shape, 0, axis);
    WF_TRY(wf_array_new(&stored->allocator, from.dtype, &from.shape, array));
    wf_copy_elements(&(*array)->tensor, &from);
    weft_array_free(stored);
    return WEFT_OK;
}

static weft_status parse_npy(const wf_source *source, const weft_allocator *allocator,
                             weft_array **array) {
    header found = {0};
    WF_TRY(read_header(source, &found));
    const uint64_t data_bytes = source->size - found.bytes;
    WF_TRY(wf_check_stored_size(&found.shape, found.encoding, data_bytes));
    WF_TRY(wf_array_new(allocator, found.encoding.dtype, &found.shape, array));
    WF_TRY(wf_source_read(source, found.bytes, (*array)->tensor.data, data_bytes));
    wf_decode_elements(&(*array)->tensor, found.encoding);
    return found.fortran_order ? make_row_major(array) : WEFT_OK;
}

weft_array *weft_read_npy(const char *path, const weft_array_options *options) {
    return wf_read_array(parse_npy, path, options);
}

weft_array *weft_read_npy_from_memory(const void *bytes, size_t size,
                                      const weft_array_options *options) {
    return wf_read_array_from_memory(parse_npy, bytes, size, options);
}

static void write_dictionary(wf_sink *sink, const weft_tensor *tensor) {
    size_t type = 0;
    while (types[type].encoding.dtype != tensor->dtype)
        type++;
    wf_sink_print(sink, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                  types[type].encoding.bytes == 1 ? '|' : '<', types[type].code);
    for (int64_t axis = 0; axis < tensor->shape.rank; axis++)
        wf_sink_print(sink, "%s%" PRId64, axis > 0 ? ", " : "", tensor->shape.dims[axis]);
    wf_sink_print(sink, "%s), }", tensor->shape.rank == 1 ? "," : "");
}

static void write_header(wf_sink *sink, const weft_tensor *tensor) {
    enum { PREFIX_BYTES = MAGIC_BYTES + 4 };
    wf_sink counter;
    wf_sink_to_memory(&counter, NULL, 0);
    write_dictionary(&counter, tensor);
    const int64_t used = (int64_t)counter.size;
    const uint16_t length =
        (uint16_t)(wf_round_up(PREFIX_BYTES + used + 1, DATA_ALIGNMENT) - PREFIX_BYTES);
    wf_sink_write(sink, MAGIC "\1\0", MAGIC_BYTES + 2);
    wf_sink_write(sink, &length, sizeof length);
    write_dictionary(sink, tensor);
    wf_sink_print(sink, "%*s", (int)(length - used), "\n");
}

static void write_elements(wf_sink *sink, const weft_tensor *tensor) {
    const wf_loop loop = wf_loop_over(&tensor->shape, &tensor, 1);
    const int64_t stride = wf_run_stride(&loop, 0);
    for (wf_run run = wf_first_run(&loop, 0, loop.count); run.length; wf_next_run(&loop, &run)) {
        const int64_t together = stride == 1 ? run.length : 1;
        for (int64_t i = 0; i < run.length; i += together)
            wf_sink_write(sink,
                          wf_element(tensor->data, tensor->dtype, run.offsets[0] + i * stride),
                          (size_t)(together * wf_dtype_bytes(tensor->dtype)));
    }
}

weft_status weft_write_npy(const char *path, weft_tensor tensor) {
    WF_TRY(wf_check_host_tensor(&tensor));
    wf_sink sink;
    if (wf_sink_open(&sink, path) == WEFT_OK) {
        write_header(&sink, &tensor);
        write_elements(&sink, &tensor);
    }
    return wf_sink_finish(&sink, WEFT_OK) ? wf_fail_within("%s", sink.name) : WEFT_OK;
}
