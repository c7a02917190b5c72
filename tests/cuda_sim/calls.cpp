/* Errors, injected failures, reports, and the calls that describe devices. */
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <map>
#include <string_view>

#include "base/random.h"
#include "cuda_sim/sim.h"

namespace wf_sim {

int64_t live_objects;
bool in_host_function;

namespace {

uint64_t seed_from_environment() {
    const char *text = getenv("WEFT_SIM_SEED");
    return text ? strtoull(text, nullptr, 10) : 0;
}

uint64_t seed = seed_from_environment(), draws;
int device_count = 2, multiprocessors = 2, capability = 80;
bool faulted;
int64_t injected_count;
std::map<std::string_view, int64_t> call_counts;
thread_local int device;
thread_local cudaError_t last_error;

struct {
    std::string name;
    int64_t skipped;
    cudaError_t error;
} injection;

bool releases(const char *name) {
    return strstr(name, "Free") || strstr(name, "Destroy");
}

cudaError_t injected_failure(const char *name) {
    const bool matches = injection.name.empty() ? !releases(name) : injection.name == name;
    if (!injection.error || !matches || injection.skipped-- > 0)
        return cudaSuccess;
    const cudaError_t error = injection.error;
    injection.error = cudaSuccess;
    injected_count++;
    return error;
}

} // namespace

void report(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("CUDA simulator: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
    abort();
}

std::string describe_code(const void *address) {
    Dl_info image;
    if (!dladdr(address, &image) || strchr(image.dli_fname, '\''))
        return "unknown code\n";
    char text[4096];
    snprintf(text, sizeof text, "addr2line -Cfips -e '%s' %#tx", image.dli_fname,
             (const char *)address - (const char *)image.dli_fbase);
    if (getenv("WEFT_SIM_NO_SYMBOLS"))
        return std::string(text) + "\n";
    std::string description;
    if (FILE *output = popen(text, "r")) {
        while (fgets(text, sizeof text, output))
            description += text;
        pclose(output);
    }
    return description;
}

std::unique_lock<std::recursive_mutex> lock() {
    static std::recursive_mutex mutex;
    return std::unique_lock(mutex);
}

cudaError_t begin_call(const char *name) {
    if (in_host_function)
        report("a host function called %s", name);
    call_counts[name]++;
    call_counts[""]++;
    if (device_count == 0)
        return cudaErrorInsufficientDriver;
    /* Releasing goes on after a fault, so that tests can still look for leaks. */
    return faulted && !releases(name) ? cudaErrorIllegalAddress : injected_failure(name);
}

cudaError_t refuse(cudaError_t error) {
    return last_error = error;
}

uint64_t random_below(uint64_t limit) {
    return wf_random_bits(seed, draws++) % limit;
}

int compute_capability() {
    return capability;
}

int current_device() {
    return device;
}

bool is_faulted() {
    return faulted;
}

} // namespace wf_sim

using namespace wf_sim;

void wf_sim_set_seed(uint64_t new_seed) {
    const auto held = lock();
    seed = new_seed;
    draws = 0;
}

void wf_sim_set_capability(int simulated) {
    const auto held = lock();
    capability = simulated;
}

void wf_sim_set_device_count(int count) {
    const auto held = lock();
    device_count = count;
}

void wf_sim_set_multiprocessors(int count) {
    const auto held = lock();
    multiprocessors = count;
}

int64_t wf_sim_live_objects(void) {
    const auto held = lock();
    return live_objects;
}

void wf_sim_fail_call(const char *name, int64_t skipped, int error) {
    const auto held = lock();
    injection = {name ? name : "", skipped, (cudaError_t)error};
}

int64_t wf_sim_injected_count(void) {
    const auto held = lock();
    return injected_count;
}

void wf_sim_set_faulted(bool now_faulted) {
    const auto held = lock();
    faulted = now_faulted;
}

int64_t wf_sim_call_count(const char *name) {
    const auto held = lock();
    const auto found = call_counts.find(name ? name : "");
    return found == call_counts.end() ? 0 : found->second;
}

cudaError_t cudaGetLastError(void) {
    const auto held = lock();
    const cudaError_t error = faulted ? cudaErrorIllegalAddress : last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error) {
    switch (error) {
    case cudaErrorMemoryAllocation:
        return "out of memory";
    case cudaErrorInsufficientDriver:
        return "CUDA driver version is insufficient for CUDA runtime version";
    case cudaErrorIllegalAddress:
        return "an illegal memory access was encountered";
    default:
        return "refused by the simulator";
    }
}

cudaError_t cudaGetDeviceCount(int *count) {
    SIM_CALL();
    *count = device_count;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *index) {
    SIM_CALL();
    *index = device;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int index) {
    SIM_CALL();
    SIM_REQUIRE(index >= 0 && index < device_count, cudaErrorInvalidDevice);
    device = index;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int index) {
    const std::map<cudaDeviceAttr, int> attributes = {
        {cudaDevAttrComputeCapabilityMajor, capability / 10},
        {cudaDevAttrComputeCapabilityMinor, capability % 10},
        {cudaDevAttrMultiProcessorCount, multiprocessors},
        {cudaDevAttrMaxThreadsPerMultiProcessor, MAX_BLOCK_THREADS},
        {cudaDevAttrMaxSharedMemoryPerBlockOptin, MAX_SHARED_BYTES}};
    SIM_CALL();
    SIM_REQUIRE(index >= 0 && index < device_count, cudaErrorInvalidDevice);
    if (!attributes.count(attribute))
        report("device attribute %d is not simulated", attribute);
    *value = attributes.at(attribute);
    return cudaSuccess;
}
