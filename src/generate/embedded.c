/* What cmake/EmbedTemplates.cmake has found in the folders beside this file. */
#include "generate/generator.h"

#define WF_TEMPLATES(list) extern const wf_template list[];
#include "templates.inc"
#undef WF_TEMPLATES

const wf_template *const wf_template_lists[] = {
#define WF_TEMPLATES(list) list,
#include "templates.inc"
#undef WF_TEMPLATES
    NULL};

const unsigned char wf_template_text[] = {
#include "templates.inc"
    0};
