/* What cmake/EmbedTemplates.cmake has found in the folders beside this file. */
#include <string.h>

#include "data/stream.h"
#include "generate/generator.h"

#define WF_TEMPLATES(list) extern const wf_template list[];
#include "templates.inc"
#undef WF_TEMPLATES

const wf_template *const wf_template_lists[] = {
#define WF_TEMPLATES(list) list,
#include "templates.inc"
#undef WF_TEMPLATES
    NULL};

static const unsigned char gzipped_text[] = {
#include "templates.inc"
};

const char *wf_template_text(wf_generator *out) {
    wf_source source;
    char *text = NULL, *kept = NULL;
    if (wf_goes_on(out, wf_source_from_memory(&source, gzipped_text, sizeof gzipped_text)) &&
        wf_goes_on(out, wf_read_text(&source, out->region.allocator, &text)))
        kept = wf_generator_allocate(out, strlen(text) + 1, 1);
    if (kept)
        memcpy(kept, text, strlen(text) + 1);
    wf_release(out->region.allocator, text);
    return kept ? kept : "";
}
