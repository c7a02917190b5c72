/* Device and pinned memory, copies and fills. New memory is all ones: NaN in every float type. */
#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>
#include <sys/mman.h>

#include "base/arithmetic.h"
#include "cuda_sim/sim.h"

namespace wf_sim {

void *reserve_pages(size_t bytes, int protection) {
    void *pages =
        mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED)
        report("cannot reserve %zu bytes of address space", bytes);
    return pages;
}

char *const space = (char *)reserve_pages(SPACE_BYTES, PROT_READ | PROT_WRITE);

namespace {

constexpr size_t HALF = SPACE_BYTES / 2;

struct Allocation {
    size_t bytes;
    int device;
    bool is_managed = false; /* it lies among pinned memory, which the host and every GPU reach */
};

std::map<char *, Allocation> allocations;
size_t memory_limit = HALF / 2, memory_in_use;
bool is_open = true;
struct sigaction earlier_handler;

void explain_segmentation_fault(int, siginfo_t *info, void *) {
    if ((uintptr_t)info->si_addr - (uintptr_t)space < HALF)
        report("the host touched device memory");
    sigaction(SIGSEGV, &earlier_handler, nullptr); /* the access repeats, and goes there */
}

void protect_device_memory() {
    [[maybe_unused]] static const int installed = [] {
        struct sigaction handler = {};
        handler.sa_sigaction = explain_segmentation_fault;
        handler.sa_flags = SA_SIGINFO | SA_ONSTACK;
        return sigaction(SIGSEGV, &handler, &earlier_handler);
    }();
    set_device_memory_open(false);
}

/* The first gap that fits, with unallocated bytes on both sides. */
char *find_room(size_t bytes, char *begin) {
    char *candidate = begin + ALLOCATION_ALIGNMENT;
    for (auto next = allocations.lower_bound(begin); next != allocations.end(); ++next) {
        if (bytes + ALLOCATION_ALIGNMENT <= size_t(next->first - candidate))
            break;
        candidate = next->first + ALLOCATION_ALIGNMENT +
                    wf_round_up((int64_t)next->second.bytes, ALLOCATION_ALIGNMENT);
    }
    return size_t(candidate - begin) + bytes + ALLOCATION_ALIGNMENT <= HALF ? candidate : nullptr;
}

cudaError_t allocate(void **memory, size_t bytes, int device) {
    SIM_TRY(check_not_capturing());
    if (bytes == 0) {
        *memory = nullptr;
        return cudaSuccess;
    }
    const bool pinned = device == PINNED;
    SIM_REQUIRE(bytes < HALF && (pinned || memory_in_use + bytes <= memory_limit),
                cudaErrorMemoryAllocation);
    char *begin = find_room(bytes, pinned ? space + HALF : space);
    SIM_REQUIRE(begin, cudaErrorMemoryAllocation);
    if (pinned) /* device memory is filled as tasks first touch it */
        memset(begin, 0xff, bytes);
    protect_device_memory();
    mark_allocated(begin, bytes, device);
    allocations[begin] = {bytes, device};
    memory_in_use += pinned ? 0 : bytes;
    live_objects++;
    *memory = begin;
    return cudaSuccess;
}

cudaError_t release(void *memory, bool pinned) {
    SIM_TRY(check_not_capturing());
    if (!memory)
        return cudaSuccess;
    const auto found = allocations.find((char *)memory);
    if (found == allocations.end() ||
        (found->second.device == PINNED && !found->second.is_managed) != pinned)
        report("memory is freed that is not allocated, or by the wrong call");
    const bool on_device = found->second.device != PINNED;
    synchronize_device(on_device ? found->second.device : current_device());
    mark_freed(found->first, found->second.bytes);
    memory_in_use -= on_device ? found->second.bytes : 0;
    allocations.erase(found);
    live_objects--;
    return cudaSuccess;
}

cudaMemoryType type_of(const void *address) {
    const uintptr_t offset = (uintptr_t)address - (uintptr_t)space;
    return offset < HALF          ? cudaMemoryTypeDevice
           : offset < SPACE_BYTES ? cudaMemoryTypeHost
                                  : cudaMemoryTypeUnregistered;
}

const Allocation *allocation_holding(const void *address, size_t bytes) {
    auto found = allocations.upper_bound((char *)address);
    if (found == allocations.begin())
        return nullptr;
    --found;
    const size_t offset = (uintptr_t)address - (uintptr_t)found->first;
    const size_t size = found->second.bytes;
    return offset < size && bytes <= size - offset ? &found->second : nullptr;
}

bool is_pageable(const void *address) {
    return type_of(address) == cudaMemoryTypeUnregistered;
}

bool is_managed(const void *address) {
    const Allocation *allocation = allocation_holding(address, 1);
    return allocation && allocation->is_managed;
}

bool is_valid(const void *address, size_t bytes) {
    return is_pageable(address) ? address != nullptr
                                : allocation_holding(address, bytes) != nullptr;
}

cudaError_t check_copy(const char *to, const char *from, size_t bytes, cudaMemcpyKind kind) {
    static const cudaMemcpyKind kinds[2][2] = {{cudaMemcpyHostToHost, cudaMemcpyHostToDevice},
                                               {cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice}};
    SIM_REQUIRE(is_valid(to, bytes) && is_valid(from, bytes), cudaErrorInvalidValue);
    if (kind != cudaMemcpyDefault && !is_managed(to) && !is_managed(from) &&
        kind != kinds[type_of(from) == cudaMemoryTypeDevice][type_of(to) == cudaMemoryTypeDevice])
        report("a copy's direction does not match its pointers");
    if ((uintptr_t)to < (uintptr_t)from + bytes && (uintptr_t)from < (uintptr_t)to + bytes)
        report("a copy's source and destination overlap");
    return cudaSuccess;
}

void move_bytes(char *to, const char *from, size_t bytes) {
    if (!is_pageable(from))
        touch(from, bytes, Access::read);
    if (!is_pageable(to))
        touch(to, bytes, Access::write);
    memcpy(to, from, bytes);
}

/* A pageable source is staged before the call returns. A pinned one must stay as it is. */
Work copy_from_host(char *to, const char *from, size_t bytes) {
    const auto staged = std::make_shared<std::vector<char>>(from, from + bytes);
    return {"a copy", nullptr, [=, writes_before = pinned_writes] {
                if (is_pageable(from))
                    return move_bytes(to, staged->data(), bytes);
                if (pinned_writes == writes_before && memcmp(from, staged->data(), bytes) != 0)
                    report("the host changed pinned memory that a copy had yet to read");
                move_bytes(to, from, bytes);
            }};
}

cudaError_t copy(char *to, const char *from, size_t bytes, cudaMemcpyKind kind,
                 cudaStream_t stream) {
    if (bytes == 0)
        return cudaSuccess;
    SIM_TRY(check_copy(to, from, bytes, kind));
    const bool captured = is_capturing(stream);
    if (captured && (is_pageable(to) || is_pageable(from)))
        report("a copy of pageable memory is captured");
    if (captured || type_of(from) == cudaMemoryTypeDevice)
        SIM_TRY(submit(stream, {"a copy", nullptr, [=] { move_bytes(to, from, bytes); }}));
    else
        SIM_TRY(submit(stream, copy_from_host(to, from, bytes)));
    return cudaSuccess;
}

} // namespace

void set_device_memory_open(bool open) {
    if (open != is_open)
        mprotect(space, HALF, open ? PROT_READ | PROT_WRITE : PROT_NONE);
    is_open = open;
}

} // namespace wf_sim

using namespace wf_sim;

void wf_sim_set_memory_limit(size_t bytes) {
    const auto held = lock();
    memory_limit = bytes;
}

size_t wf_sim_memory_in_use(void) {
    const auto held = lock();
    return memory_in_use;
}

cudaError_t cudaMalloc(void **memory, size_t bytes) {
    SIM_CALL();
    return allocate(memory, bytes, current_device());
}

cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned flags) {
    SIM_CALL();
    SIM_REQUIRE(!(flags & ~(cudaHostAllocPortable | cudaHostAllocMapped)), cudaErrorInvalidValue);
    return allocate(memory, bytes, PINNED);
}

cudaError_t cudaMallocManaged(void **memory, size_t bytes, unsigned flags) {
    SIM_CALL();
    SIM_REQUIRE(bytes > 0 && flags == cudaMemAttachGlobal, cudaErrorInvalidValue);
    SIM_TRY(allocate(memory, bytes, PINNED));
    allocations[(char *)*memory].is_managed = true;
    return cudaSuccess;
}

cudaError_t cudaFree(void *memory) {
    SIM_CALL();
    return release(memory, false);
}

cudaError_t cudaFreeHost(void *memory) {
    SIM_CALL();
    return release(memory, true);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *address) {
    SIM_CALL();
    *attributes = {};
    attributes->device = cudaInvalidDeviceId;
    if (const Allocation *allocation = allocation_holding(address, 1)) {
        attributes->type = allocation->is_managed ? cudaMemoryTypeManaged : type_of(address);
        attributes->device = std::max(allocation->device, 0);
        attributes->devicePointer = (void *)address;
        attributes->hostPointer = allocation->device == PINNED ? (void *)address : nullptr;
    }
    return cudaSuccess;
}

/* CUDA only "might" wait for a copy to pageable memory, so this does not. */
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    SIM_CALL();
    return copy((char *)to, (const char *)from, bytes, kind, stream);
}

/* It may return before data from the device or from pageable memory has reached the device. */
cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind kind) {
    SIM_CALL();
    SIM_TRY(check_not_capturing());
    SIM_TRY(copy((char *)to, (const char *)from, bytes, kind, nullptr));
    if (type_of(to) != cudaMemoryTypeDevice || type_of(from) == cudaMemoryTypeHost)
        SIM_TRY(synchronize(nullptr));
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int byte, size_t bytes, cudaStream_t stream) {
    SIM_CALL();
    if (bytes == 0)
        return cudaSuccess;
    SIM_REQUIRE(allocation_holding(to, bytes), cudaErrorInvalidValue);
    SIM_TRY(submit(stream, {"a fill", nullptr, [=] {
                                touch(to, bytes, Access::write);
                                memset(to, byte, bytes);
                            }}));
    return cudaSuccess;
}
