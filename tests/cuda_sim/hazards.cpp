/* Happens-before between tasks, byte by byte. Two tasks conflict if they touch one byte, one of
 * them writes it, and no chain of stream order, events and host waits leads from one to the other.
 * The verdict rests on clocks alone, so it is the same whichever ran first. */
#include <algorithm>
#include <cstring>
#include <sys/mman.h>

#include "cuda_sim/sim.h"

namespace wf_sim {

uint64_t pinned_writes;

namespace {

constexpr size_t LINE_BYTES = 64;

/* One bit for each byte of a line. */
struct Bytes {
    uint64_t read, written, atomic;
};

/* What a task did to a line, less what later tasks that follow it have superseded. */
struct Use {
    Bytes bytes;
    uint64_t position;
    const char *kind;
    const void *code;
    uint32_t queue, next;
};

struct Line {
    uint32_t first_use; /* in `uses`, or 0 if no task has touched it */
    uint32_t visit;     /* in `visits`, counted from 1, while the running task has touched it */
    uint8_t allocated;  /* leading bytes */
    int8_t device;
};

struct Visit {
    size_t line;
    Bytes bytes;
};

Line *const lines =
    (Line *)reserve_pages(SPACE_BYTES / LINE_BYTES * sizeof(Line), PROT_READ | PROT_WRITE);
std::vector<Use> uses(1);
uint32_t first_spare_use;
std::vector<Visit> visits;
const Task *running;

void unlink_use(uint32_t &link) {
    const uint32_t index = link;
    link = uses[index].next;
    uses[index].next = first_spare_use;
    first_spare_use = index;
}

void add_use(Line &line, const Bytes &bytes) {
    if (!first_spare_use) {
        first_spare_use = (uint32_t)uses.size();
        uses.push_back({});
    }
    const uint32_t index = first_spare_use;
    first_spare_use = uses[index].next;
    uses[index] = {bytes,
                   running->clock[running->queue],
                   running->work.kind,
                   running->work.code,
                   (uint32_t)running->queue,
                   line.first_use};
    line.first_use = index;
}

uint64_t all_of(const Bytes &bytes) {
    return bytes.read | bytes.written | bytes.atomic;
}

bool conflict(const Bytes &a, const Bytes &b) {
    return (a.written & all_of(b)) || (b.written & all_of(a)) || (a.read & b.atomic) ||
           (a.atomic & b.read);
}

std::string describe(const char *kind, const void *code) {
    return code ? describe_code(code) : kind + std::string("\n");
}

void settle(const Visit &visit) {
    Line &line = lines[visit.line];
    const Bytes &now = visit.bytes;
    for (uint32_t *link = &line.first_use; *link;) {
        Use &use = uses[*link];
        if (running->clock[use.queue] >= use.position)
            use.bytes = {use.bytes.read & ~(now.read | now.written),
                         use.bytes.written & ~now.written,
                         use.bytes.atomic & ~(now.atomic | now.written)};
        else if (conflict(use.bytes, now))
            report("no event orders two streams that use the memory near %p:\n  %s  %s",
                   (void *)(space + visit.line * LINE_BYTES), describe(use.kind, use.code).c_str(),
                   describe(running->work.kind, running->work.code).c_str());
        if (all_of(use.bytes))
            link = &use.next;
        else
            unlink_use(*link);
    }
    if (running->work.census && line.device != PINNED)
        running->work.census->moved_bytes += __builtin_popcountll(now.read | now.atomic) +
                                             __builtin_popcountll(now.written | now.atomic);
    add_use(line, now);
    line.visit = 0;
    pinned_writes += line.device == PINNED && (now.written | now.atomic);
}

[[noreturn]] void report_access(const char *what) {
    if (running->work.code)
        report_in_kernel(what);
    report("%s %s", running->work.kind, what);
}

void touch_line(size_t index, size_t first, size_t count, Access access) {
    Line &line = lines[index];
    if (first + count > line.allocated)
        report_access("touches memory outside any allocation");
    if (!line.visit) {
        if (line.device != running->device && line.device != PINNED)
            report_access("touches the memory of another device");
        if (!line.first_use && line.device != PINNED)
            memset(space + index * LINE_BYTES, 0xff, LINE_BYTES);
        visits.push_back({index, {}});
        line.visit = (uint32_t)visits.size();
    }
    if (running->work.census && line.device != PINNED)
        running->work.census->requested_bytes += (int64_t)count;
    Bytes &bytes = visits[line.visit - 1].bytes;
    uint64_t &mask = access == Access::read    ? bytes.read
                     : access == Access::write ? bytes.written
                                               : bytes.atomic;
    mask |= ~uint64_t(0) >> (LINE_BYTES - count) << first;
}

} // namespace

void mark_allocated(const char *begin, size_t bytes, int device) {
    Line *line = &lines[size_t(begin - space) / LINE_BYTES];
    for (size_t done = 0; done < bytes; done += LINE_BYTES)
        *line++ = {0, 0, (uint8_t)std::min(LINE_BYTES, bytes - done), (int8_t)device};
}

void mark_freed(const char *begin, size_t bytes) {
    Line *line = &lines[size_t(begin - space) / LINE_BYTES];
    for (size_t done = 0; done < bytes; done += LINE_BYTES, line++) {
        while (line->first_use)
            unlink_use(line->first_use);
        line->allocated = 0;
    }
}

void begin_task(const Task &task) {
    running = &task;
}

void touch(const void *address, size_t bytes, Access access) {
    size_t offset = (uintptr_t)address - (uintptr_t)space;
    if (offset >= SPACE_BYTES)
        report_access("touches host memory");
    while (bytes > 0) {
        const size_t first = offset % LINE_BYTES, count = std::min(bytes, LINE_BYTES - first);
        touch_line(offset / LINE_BYTES, first, count, access);
        offset += count;
        bytes -= count;
    }
}

void end_task() {
    for (const Visit &visit : visits)
        settle(visit);
    visits.clear();
}

} // namespace wf_sim
