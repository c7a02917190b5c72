/* Nothing tells before a run how much work the later stages of a cut plan are. So the linker sends
 * each stage here, once it is bound. */
#include "../faults/wrap.h"
#include "exec/program.h"
#include "fuzz.h"

bool (*admits_stage)(const wf_program *program);

WRAP(weft_status, wf_prepare_memory, (weft_plan * stage)) {
    if (admits_stage && !admits_stage(stage->current))
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "the stage would take the fuzzer too long");
    return REAL(wf_prepare_memory)(stage);
}
