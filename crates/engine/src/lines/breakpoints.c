// Preloaded into an engine, it notes which lines of the source run, with no instrumented build.
//
// Each line that is not yet known to have run gets a breakpoint, which removes itself when it is
// hit. So a line costs one signal in the life of a process, and nothing afterwards.

#define _GNU_SOURCE
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#if defined(__x86_64__)
typedef uint8_t instruction;
static const instruction BREAKPOINT = 0xcc;
#define COUNTER(context) ((context)->uc_mcontext.gregs[REG_RIP])
enum { COUNTER_PAST = 1 };
#elif defined(__aarch64__)
typedef uint32_t instruction;
static const instruction BREAKPOINT = 0xd4200000;
#define COUNTER(context) ((context)->uc_mcontext.pc)
enum { COUNTER_PAST = 0 };
#endif

#ifdef COUNTER
// table.rs writes these: each module, and after it its places, ordered by address.
struct module {
    char name[124];
    uint32_t count;
};

struct place {
    uint32_t address, line;
};

enum { MAX_MODULES = 64 };

static struct {
    uintptr_t base;
    const struct place *places;
    uint32_t count;
    instruction *originals;
} armed[MAX_MODULES];
static int armed_count;
static const char *table, *table_end;
// One byte for each line. It is shared with reprolab, and is 0 until the line has run.
static volatile uint8_t *reached;
static struct sigaction earlier;

static void write_instruction(uintptr_t address, instruction code) {
    *(volatile instruction *)address = code;
#if defined(__aarch64__)
    __asm__ volatile("dc cvau, %0; dsb ish; ic ivau, %0; dsb ish; isb" : : "r"(address) : "memory");
#endif
}

static void on_trap(int signal, siginfo_t *info, void *context) {
    (void)info;
    uintptr_t address = COUNTER((ucontext_t *)context) - COUNTER_PAST;
    for (int module = 0; module < armed_count; module++) {
        const struct place *places = armed[module].places;
        uintptr_t wanted = address - armed[module].base;
        uint32_t low = 0, high = armed[module].count;
        while (low < high) {
            uint32_t middle = low + (high - low) / 2;
            if (places[middle].address < wanted) low = middle + 1;
            else high = middle;
        }
        if (low == armed[module].count || places[low].address != wanted) continue;
        if (armed[module].originals[low] == BREAKPOINT) break;
        write_instruction(address, armed[module].originals[low]);
        if (!reached[places[low].line]) reached[places[low].line] = 1;
        COUNTER((ucontext_t *)context) = address;
        return;
    }
    // The trap is the program's own.
    sigaction(signal, &earlier, NULL);
    raise(signal);
}

static int make_writable(const struct dl_phdr_info *info) {
    uintptr_t page = (uintptr_t)getpagesize();
    for (int index = 0; index < info->dlpi_phnum; index++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[index];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X)) continue;
        uintptr_t start = info->dlpi_addr + segment->p_vaddr, first_page = start & -page;
        size_t length = start + segment->p_memsz - first_page;
        if (mprotect((void *)first_page, length, PROT_READ | PROT_WRITE | PROT_EXEC)) return 0;
    }
    return 1;
}

static int arm(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)size, (void)unused;
    char path[4096];
    if (!realpath(info->dlpi_name[0] ? info->dlpi_name : "/proc/self/exe", path)) return 0;
    size_t length = strlen(path);
    for (const char *at = table; at < table_end && armed_count < MAX_MODULES;) {
        const struct module *module = (const struct module *)at;
        const struct place *places = (const struct place *)(module + 1);
        at = (const char *)(places + module->count);
        size_t own = strlen(module->name);
        if (own > length || strcmp(path + length - own, module->name)) continue;
        instruction *originals = calloc(module->count, sizeof *originals);
        if (!originals || !make_writable(info)) break;
        armed[armed_count].base = info->dlpi_addr;
        armed[armed_count].places = places;
        armed[armed_count].count = module->count;
        armed[armed_count++].originals = originals;
        for (uint32_t index = 0; index < module->count; index++) {
            uintptr_t address = info->dlpi_addr + places[index].address;
            originals[index] = reached[places[index].line] ? BREAKPOINT : *(instruction *)address;
            if (originals[index] != BREAKPOINT) write_instruction(address, BREAKPOINT);
        }
    }
    return 0;
}

static void *map(const char *variable, int is_writable, off_t *size) {
    const char *path = getenv(variable);
    int file = path ? open(path, (is_writable ? O_RDWR : O_RDONLY) | O_CLOEXEC) : -1;
    if (file < 0) return NULL;
    *size = lseek(file, 0, SEEK_END);
    void *memory = mmap(NULL, *size, PROT_READ | (is_writable ? PROT_WRITE : 0), MAP_SHARED, file, 0);
    close(file);
    return memory == MAP_FAILED ? NULL : memory;
}

__attribute__((constructor)) static void set_up(void) {
    off_t size = 0;
    reached = map("REPROLAB_REACHED", 1, &size);
    table = map("REPROLAB_PLACES", 0, &size);
    if (!reached || !table) return;
    table_end = table + size;
    struct sigaction action = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigaction(SIGTRAP, &action, &earlier);
    dl_iterate_phdr(arm, NULL);
}
#endif
