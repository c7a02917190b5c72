/* Finding and reading the files of a tokenizer, as the transformers library saves them. */
#include <inttypes.h>
#include <string.h>

#include "base/arithmetic.h"
#include "io/file.h"
#include "text/tokenizer_read.h"

enum { MAX_FILE_BYTES = WF_MAX_JSON_BYTES };

static weft_status read_whole(wf_tokenizer_reader *r, const wf_source *source,
                              wf_token_text *text) {
    if (source->size > MAX_FILE_BYTES)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "it has %" PRIu64 " bytes; the limit is %d",
                       source->size, MAX_FILE_BYTES);
    char *bytes = wf_region_allocate(&r->scratch, (size_t)source->size + 1, 1);
    *text = (wf_token_text){bytes, (size_t)source->size};
    return bytes ? wf_source_read(source, 0, bytes, text->size) : WEFT_ERROR_MEMORY;
}

/* The text is terminated, and lasts as long as the reader. */
static weft_status read_file(wf_tokenizer_reader *r, const char *path, wf_token_text *text) {
    wf_source source;
    weft_status status = wf_source_open(&source, path);
    r->name = source.name;
    if (status == WEFT_OK)
        status = read_whole(r, &source, text);
    wf_source_close(&source);
    return status;
}

/* Leaves the text's bytes NULL if the folder has no such file. */
static weft_status read_if_there(wf_tokenizer_reader *r, const char *folder, const char *name,
                                 wf_token_text *text) {
    const char *path = wf_region_format(&r->scratch, "%s/%s", folder, name);
    *text = (wf_token_text){0};
    if (!path)
        return WEFT_ERROR_MEMORY;
    return wf_kind_of_path(path) != WF_PATH_MISSING ? read_file(r, path, text) : WEFT_OK;
}

static weft_status read_object_if_there(wf_tokenizer_reader *r, const char *folder,
                                        const char *name, json_t **object) {
    wf_token_text text;
    WF_TRY(read_if_there(r, folder, name, &text));
    if (!text.bytes)
        return WEFT_OK;
    WF_TRY(wf_parse_json(text.bytes, text.size, 0, object));
    return json_is_object(*object) ? WEFT_OK
                                   : wf_fail(WEFT_ERROR_FORMAT, "it is not a JSON object");
}

/* The older files do not say how text is split, and models such as Qwen2 split it otherwise. */
static weft_status check_class(const json_t *config) {
    static const char *const like_gpt2[] = {"GPT2",    "Roberta", "Bart",       "Longformer",
                                            "LED",     "Mvp",     "Blenderbot", "Deberta",
                                            "CodeGen", "Whisper"};
    const char *name = json_string_value(json_object_get(config, "tokenizer_class"));
    for (size_t i = 0; name && i < WF_LENGTH(like_gpt2); i++)
        if (strncmp(name, like_gpt2[i], strlen(like_gpt2[i])) == 0)
            return WEFT_OK;
    return name ? wf_fail(WEFT_ERROR_UNSUPPORTED,
                          "tokenizer_config.json names %s, which may not split text as GPT-2 does: "
                          "add its tokenizer.json",
                          name)
                : WEFT_OK;
}

static weft_status read_older_files(wf_tokenizer_reader *r, const char *folder) {
    wf_token_text text;
    r->name = folder;
    WF_TRY(read_if_there(r, folder, "vocab.json", &text));
    if (!text.bytes)
        return wf_fail(WEFT_ERROR_IO, "the folder has neither tokenizer.json nor vocab.json");
    WF_TRY(check_class(r->config));
    WF_TRY(wf_read_vocab_json(r, text.bytes, text.size));
    const char *merges = wf_region_format(&r->scratch, "%s/merges.txt", folder);
    if (!merges)
        return WEFT_ERROR_MEMORY;
    WF_TRY(read_file(r, merges, &text));
    return wf_read_merges_txt(r, text);
}

static weft_status read_folder(wf_tokenizer_reader *r, const char *folder) {
    WF_TRY(read_object_if_there(r, folder, "tokenizer_config.json", &r->config));
    if (json_is_true(json_object_get(r->config, "add_prefix_space")))
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "its setting \"add_prefix_space\" is not supported");
    r->described_tokens = json_object_get(r->config, "added_tokens_decoder");
    WF_TRY(read_object_if_there(r, folder, "added_tokens.json", &r->listed_tokens));
    wf_token_text text;
    WF_TRY(read_if_there(r, folder, "tokenizer.json", &text));
    return text.bytes ? wf_read_tokenizer_json(r, text.bytes, text.size)
                      : read_older_files(r, folder);
}

weft_status wf_read_tokenizer_path(wf_tokenizer_reader *r, const char *path) {
    if (path && wf_kind_of_path(path) == WF_PATH_FOLDER)
        return read_folder(r, path);
    wf_token_text text;
    WF_TRY(read_file(r, path, &text));
    return wf_read_tokenizer_json(r, text.bytes, text.size);
}
