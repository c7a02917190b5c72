/* GPUs and links that fail. These tests need the simulator, so only the run on it has them. */
#include <dlfcn.h>

#include "cuda_sim/control.h"
#include "dist/communicator.h"
#include "dist/model.h"
#include "dist/ranks/ranks.h"

enum { DEVICES_UNAVAILABLE = 46 /* a cudaError_t */ };

/* The simulator is loaded with the modules, and this program does not link it. */
static void *simulator_function(const char *name) {
    void *module = dlopen(getenv("WEFT_NCCL_MODULE"), RTLD_NOW | RTLD_NODELETE);
    ck_assert_msg(module, "%s", dlerror());
    void *function = dlsym(module, name);
    ck_assert_ptr_nonnull(function);
    dlclose(module);
    return function;
}

static void fail_call(const char *name, int64_t skipped) {
    __typeof__(wf_sim_fail_call) *function;
    *(void **)&function = simulator_function("wf_sim_fail_call");
    function(name, skipped, DEVICES_UNAVAILABLE);
}

static int64_t live_objects(void) {
    __typeof__(wf_sim_live_objects) *function;
    *(void **)&function = simulator_function("wf_sim_live_objects");
    return function();
}

static weft_communicator *connect_on(const char *device, void *nccl) {
    weft_communicator_options options = WEFT_COMMUNICATOR_DEFAULTS;
    options.device = device;
    options.nccl_communicator = nccl;
    return weft_communicator_new(&options);
}

REPEATED_TEST(every_rank_hears_of_a_gpu_that_one_cannot_set_up, 6) {
    static const char *const calls[] = {"cudaGetDeviceCount", "cudaSetDevice", "nccl connect"};
    const int rank = own_rank();
    const int64_t before = live_objects();
    if (rank == 1)
        fail_call(calls[_i % 3], 0);
    weft_communicator *c = connect_on(_i < 3 ? "cuda" : "auto", NULL);
    if (_i < 3) {
        ck_assert_ptr_null(c);
        ASSERT_FAILS(weft_last_status(), WEFT_ERROR_DEVICE, rank == 1 ? "refused" : "rank 1: ");
    } else {
        ASSERT_BUILT(c);
        ck_assert_str_eq(c->device_name, "cpu");
    }
    ck_assert_int_eq(live_objects(), before);
    weft_communicator_free(c);
}

static weft_status take_step(const model *m) {
    return test_run(m->plan, FEEDS({m->x, own_rows(images_of(0), false)},
                                   {m->labels, own_rows(labels_of(0), false)}));
}

/* With norms, the host waits for the collective in the middle of the run, and otherwise at its end.
 */
REPEATED_TEST(a_failure_of_nccl_ends_the_run, 8) {
    const bool is_link = _i & 1, is_borrowed = _i & 2, has_norms = _i & 4;
    all_ranks();
    const int64_t before = live_objects();
    weft_communicator *owner = connect_on("cuda", NULL);
    ASSERT_BUILT(owner);
    weft_communicator *c = is_borrowed ? connect_on("cuda", owner->nccl) : owner;
    const model m = new_model(c, (recipe){.gives_gradients = !has_norms});
    ASSERT_OK(take_step(&m));

    fail_call(is_link ? "nccl link" : "nccl", 0);
    ASSERT_FAILS(take_step(&m), WEFT_ERROR_DEVICE, is_link ? "network error" : "NCCL: refused");
    ASSERT_FAILS(weft_agree(c, WEFT_OK), WEFT_ERROR_DEVICE, "the communicator has failed");
    if (is_borrowed) /* its owner aborts it */
        ck_assert_int_eq(wf_note_nccl(owner, "aborted"), WEFT_ERROR_DEVICE);
    free_model(&m);
    if (is_borrowed)
        weft_communicator_free(c);
    weft_communicator_free(owner);
    ck_assert_int_eq(live_objects(), before);
}
