/* Finding the module and choosing a device. */
#include <dlfcn.h>

#include "cuda_sim/control.h"
#include "support/fixtures.h"

/* The device that a name gives, or index -1 with the last error set. */
static weft_device open_named(const char *name, const char *note) {
    weft_graph *graph = weft_graph_new();
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.device = name;
    weft_executor *executor = weft_executor_new(graph, &options);
    const weft_device device = executor ? weft_executor_device(executor) : (weft_device){0, -1};
    const char *given = weft_executor_device_note(executor);
    ck_assert_msg(note ? strstr(given, note) != NULL : !*given, "the note is \"%s\"", given);
    weft_executor_free(executor);
    weft_graph_free(graph);
    return device;
}

static void assert_refused(const char *name, const char *part) {
    ck_assert_int_eq(open_named(name, NULL).index, -1);
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_DEVICE, part);
}

static void assert_opens(const char *name, weft_device_kind kind, int index, const char *note) {
    const weft_device device = open_named(name, note);
    ck_assert_int_eq(device.kind, kind);
    ck_assert_int_eq(device.index, index);
}

TEST(the_module_is_loaded_on_first_use) {
    const char *module = getenv("WEFT_CUDA_MODULE");
    assert_opens("cpu", WEFT_DEVICE_CPU, 0, NULL);
    ck_assert_ptr_null(dlopen(module, RTLD_NOW | RTLD_NOLOAD));
    assert_opens("cuda", WEFT_DEVICE_CUDA, 0, NULL);
    ck_assert_ptr_nonnull(dlopen(module, RTLD_NOW | RTLD_NOLOAD));
}

TEST(names) {
    assert_opens("cuda:1", WEFT_DEVICE_CUDA, 1, NULL);
    assert_opens("auto", WEFT_DEVICE_CUDA, 0, NULL);
    assert_refused("cuda:2", "the number of GPUs is 2");
    const char *const bad[] = {"",        "gpu",     "cuda:",          "cuda:-1",
                               "cuda: 1", "cuda:1x", "cuda:4294967296"};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        assert_refused(bad[i], "there is no device");
    ck_assert_int_eq(wf_sim_live_objects(), 0);
}

TEST(no_driver) {
    wf_sim_set_device_count(0);
    assert_refused("cuda:0", "driver is missing");
    assert_opens("auto", WEFT_DEVICE_CPU, 0, "driver is missing");
    ck_assert_str_eq(weft_last_error(), "");
}

TEST(no_code_for_the_gpu) {
    enum { NO_KERNEL_IMAGE = 209 };
    wf_sim_fail_call("cudaFuncGetAttributes", 0, NO_KERNEL_IMAGE);
    assert_refused("cuda:0", "WEFT_CUDA_ARCHITECTURES did not include its 80");
}

TEST(no_module) {
    setenv("WEFT_CUDA_MODULE", test_path("absent.so"), 1);
    assert_refused("cuda:0", "absent.so");
    assert_opens("auto", WEFT_DEVICE_CPU, 0, "cannot load the CUDA module");
    setenv("WEFT_CUDA_MODULE", "libm.so.6", 1);
    assert_refused("cuda:0", "is not the CUDA module");
}

TEST(names_of_unproven_paths) {
    const char *const good[] = {"", "all", "attention", "epilogues,convolution",
                                " epilogues, all,"};
    for (size_t i = 0; i < sizeof good / sizeof *good; i++) {
        setenv("WEFT_CUDA_UNPROVEN", good[i], 1);
        assert_opens("cuda", WEFT_DEVICE_CUDA, 0, NULL);
    }
    setenv("WEFT_CUDA_UNPROVEN", "attention,epilogue", 1);
    ck_assert_int_eq(open_named("cuda", NULL).index, -1);
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_ARGUMENT, "has \"epilogue\"");
    assert_opens("auto", WEFT_DEVICE_CPU, 0, "WEFT_CUDA_UNPROVEN");
    ck_assert_int_eq(wf_sim_live_objects(), 0);
}
