#include "io/file_kind.h"

#include <string.h>

#include "base/arithmetic.h"

enum { SAMPLE_BYTES = 256 };

typedef struct signature {
    size_t offset, size;
    const char *bytes, *kind;
} signature;

#define SIGNATURE(offset, bytes, kind)                                                             \
    { offset, sizeof(bytes) - 1, bytes, kind }

static const signature signatures[] = {
    SIGNATURE(0, "\x93NUMPY", "a .npy file"),
    SIGNATURE(4, "\0\0\0\0{", "a safetensors file"),
    SIGNATURE(0, "PK\3\4", "a zip archive, as .npz, PyTorch's .pt and .xlsx files are"),
    SIGNATURE(0, "\x1f\x8b", "gzipped"),
    SIGNATURE(0, "\x89PNG", "a PNG image"),
    SIGNATURE(0, "\xff\xd8\xff", "a JPEG image"),
    SIGNATURE(8, "WAVE", "a WAV recording"),
    SIGNATURE(0, "\x89HDF", "an HDF5 file"),
    SIGNATURE(0, "GGUF", "a GGUF file"),
    SIGNATURE(4, "TFL3", "a TensorFlow Lite model"),
    SIGNATURE(0, "PAR1", "a Parquet file"),
    SIGNATURE(0, "\xd0\xcf\x11\xe0", "an Excel workbook or another Office document"),
    SIGNATURE(0, "\x80\2", "a Python pickle"),
    SIGNATURE(0, "\x80\3", "a Python pickle"),
    SIGNATURE(0, "\x80\4", "a Python pickle"),
    SIGNATURE(0, "\x80\5", "a Python pickle"),
    SIGNATURE(0, "\xff\xfe", "UTF-16 text"),
    SIGNATURE(0, "\xfe\xff", "UTF-16 text"),
    SIGNATURE(0, "version https://git-lfs", "a Git LFS pointer: fetch the file with git lfs pull"),
};

/* Its first two fields are the format's version and the name of the program that wrote it. */
static bool is_onnx(const unsigned char *bytes, size_t size) {
    return size > 2 && bytes[0] == 0x08 && bytes[2] == 0x12;
}

static bool is_text(const unsigned char *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (bytes[i] < ' ' && bytes[i] != '\t' && bytes[i] != '\n' && bytes[i] != '\r')
            return false;
    return true;
}

const char *wf_kind_of_bytes(const void *bytes, size_t size) {
    if (size == 0)
        return "empty";
    for (const signature *s = signatures; s < signatures + WF_LENGTH(signatures); s++)
        if (size >= s->offset + s->size &&
            memcmp((const char *)bytes + s->offset, s->bytes, s->size) == 0)
            return s->kind;
    if (is_onnx(bytes, size))
        return "an ONNX model";
    return is_text(bytes, size) ? "text" : "damaged, or binary data of another kind";
}

weft_status wf_fail_as_other_kind(const wf_source *source, const char *problem) {
    unsigned char start[SAMPLE_BYTES];
    const size_t size = source->size < sizeof start ? (size_t)source->size : sizeof start;
    WF_TRY(wf_source_read(source, 0, start, size));
    return wf_fail(WEFT_ERROR_FORMAT, "%s: it is %s", problem, wf_kind_of_bytes(start, size));
}
