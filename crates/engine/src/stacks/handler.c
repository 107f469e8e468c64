// Preloaded into engines and probes. On a fatal signal it writes the thread's return addresses to a
// file, and dies of that signal. On SIGURG it writes every thread's, and goes on.
//
// It prints nothing and calls no malloc. dump.rs reads the files.

#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>
#include <unwind.h>

#pragma weak _Unwind_Backtrace
#pragma weak _Unwind_GetIPInfo

enum {
    MAX_FRAMES = 96,
    SIGNAL_STACK_BYTES = 128 << 10,
    CRASH_SECONDS = 5,
    THREAD_MILLISECONDS = 200,
    // sitecustomize.py has the same two.
    PYTHON_SIGNAL = 59,
    PYTHON_DESCRIPTOR = 1000,
};

static char folder[3072];
static int report = -1;
static int crashed_thread, crash_signal, answered_thread;
static int handles_segv;
static pthread_key_t signal_stack;
static __typeof__(_Unwind_Backtrace) *backtrace_with;
static __typeof__(_Unwind_GetIPInfo) *address_of;

static int own_thread(void) { return (int)syscall(SYS_gettid); }

static void put(const char *text) {
    if (write(report, text, strlen(text)) < 0) return;
}

// Fills `text` from its end.
static char *in_hex(char text[static 17], uint64_t number) {
    char *digit = text + 16;
    *digit = 0;
    do *--digit = "0123456789abcdef"[number & 15];
    while (number >>= 4);
    return digit;
}

static void put_number(const char *label, uint64_t number) {
    char text[17];
    put(label);
    put(in_hex(text, number));
    put("\n");
}

static void put_file(const char *path) {
    char block[1024];
    int file = open(path, O_RDONLY | O_CLOEXEC);
    for (ssize_t length; (length = read(file, block, sizeof block - 1)) > 0;) {
        block[length] = 0;
        put(block);
    }
    close(file);
}

static void path_of(char *path, const char *ending) {
    char text[17];
    strcpy(path, folder);
    strcat(path, "/");
    strcat(path, in_hex(text, (uint64_t)getpid()));
    strcat(path, ending);
}

static void begin_report(int number) {
    char path[sizeof folder + 32];
    path_of(path, ".part");
    report = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0644);
    // The caller may be another user than a container's, whatever the mask is.
    syscall(SYS_fchmod, report, 0644);
    put_number("signal ", (uint64_t)number);
    put("process ");
    put_file("/proc/self/comm");
}

// Also runs when unwinding has crashed or hung, so that the frames up to there are kept.
static void end_report(const char *ending) {
    char from[sizeof folder + 32], to[sizeof folder + 32];
    put("\nmaps\n");
    put_file("/proc/self/maps");
    close(report);
    report = -1;
    path_of(from, ".part");
    path_of(to, ending);
    rename(from, to);
}

static _Unwind_Reason_Code put_frame(struct _Unwind_Context *frame, void *count) {
    int is_interrupted = 0;
    uintptr_t address = address_of(frame, &is_interrupted);
    put_number(is_interrupted ? "interrupted " : "returns ", address);
    return ++*(int *)count < MAX_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

// Not at start-up: the system's unwinder would then take the place of one that the engine ships.
static void find_unwinder(void) {
    backtrace_with = _Unwind_Backtrace;
    address_of = _Unwind_GetIPInfo;
    void *library = backtrace_with && address_of ? NULL : dlopen("libgcc_s.so.1", RTLD_NOW);
    if (library) {
        backtrace_with = dlsym(library, "_Unwind_Backtrace");
        address_of = dlsym(library, "_Unwind_GetIPInfo");
    }
}

static void put_thread(void) {
    int count = 0;
    put("thread\n");
    if (backtrace_with && address_of) backtrace_with(put_frame, &count);
}

static void put_python(void) {
    struct sigaction action;
    sigaction(PYTHON_SIGNAL, NULL, &action);
    if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) return;
    int copy = fcntl(report, F_DUPFD_CLOEXEC, PYTHON_DESCRIPTOR);
    if (copy == PYTHON_DESCRIPTOR) {
        put("python\n");
        raise(PYTHON_SIGNAL);
    }
    close(copy);
}

static void die(int unused) {
    static int is_ending;
    (void)unused;
    if (!__atomic_exchange_n(&is_ending, 1, __ATOMIC_SEQ_CST)) end_report(".crash");
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, crash_signal);
    sigaction(crash_signal, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    raise(crash_signal);
    // Process 1 can't signal itself.
    _exit(128 + crash_signal);
}

static void on_crash(int number, siginfo_t *info, void *context) {
    int first = 0, self = own_thread();
    if (!__atomic_compare_exchange_n(&crashed_thread, &first, self, 0, __ATOMIC_SEQ_CST,
                                     __ATOMIC_SEQ_CST)) {
        if (first == self) die(0);
        for (;;) pause();
    }
    crash_signal = number;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = die}, NULL);
    alarm(CRASH_SECONDS);
    begin_report(number);
    if (info->si_code == SI_USER && info->si_pid != getpid()) put("sent\n");
#ifdef __x86_64__
    // A call through a bad pointer has no frame to unwind, so begin at the caller.
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (number == SIGSEGV && info->si_code > 0 && (greg_t)info->si_addr == registers[REG_RIP]) {
        registers[REG_RIP] = *(greg_t *)registers[REG_RSP] - 1;
        registers[REG_RSP] += 8;
    }
#else
    (void)context;
#endif
    find_unwinder();
    put_thread();
    put_python();
    die(0);
}

// One at a time, so that their lines don't mix.
static void ask_thread(int thread) {
    if (syscall(SYS_tgkill, getpid(), thread, SIGURG) != 0) return;
    for (int waited = 0; waited < THREAD_MILLISECONDS; waited++) {
        if (__atomic_load_n(&answered_thread, __ATOMIC_SEQ_CST) == thread) return;
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    put("silent\n");
}

static void ask_other_threads(void) {
    _Alignas(struct dirent64) char entries[2048];
    int tasks = open("/proc/self/task", O_RDONLY | O_CLOEXEC);
    for (long length; (length = syscall(SYS_getdents64, tasks, entries, sizeof entries)) > 0;) {
        for (long at = 0; at < length;) {
            struct dirent64 *entry = (struct dirent64 *)(entries + at);
            int thread = 0;
            for (char *digit = entry->d_name; *digit >= '0' && *digit <= '9'; digit++)
                thread = thread * 10 + *digit - '0';
            if (thread && thread != own_thread()) ask_thread(thread);
            at += entry->d_reclen;
        }
    }
    close(tasks);
}

static void on_dump(int number, siginfo_t *info, void *context) {
    int saved = errno;
    (void)context;
    if (info->si_code == SI_TKILL && report >= 0) {
        put_thread();
        __atomic_store_n(&answered_thread, own_thread(), __ATOMIC_SEQ_CST);
    } else if (info->si_code == SI_USER && report < 0) {
        begin_report(number);
        find_unwinder();
        put_thread();
        ask_other_threads();
        put_python();
        end_report(".threads");
    }
    errno = saved;
}

// A handler that is there already, such as a sanitizer's, stays.
static int handle(int number, void (*handler)(int, siginfo_t *, void *), int flags) {
    struct sigaction old, new = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    return sigaction(number, NULL, &old) == 0 && old.sa_handler == SIG_DFL &&
           sigaction(number, &new, NULL) == 0;
}

// A thread that has overflowed its stack needs another for the handler.
static void *new_signal_stack(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *stack = mmap(NULL, SIGNAL_STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
    return stack == MAP_FAILED ? NULL : stack;
}

static void use_signal_stack(void *stack) {
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = SIGNAL_STACK_BYTES}, NULL);
}

static void free_signal_stack(void *stack) {
    sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    munmap(stack, SIGNAL_STACK_BYTES);
}

struct work {
    void *(*function)(void *);
    void *argument;
};

static void *begin_thread(void *stack) {
    struct work work = *(struct work *)stack;
    use_signal_stack(stack);
    pthread_setspecific(signal_stack, stack);
    return work.function(work.argument);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *settings, void *(*function)(void *),
                   void *argument) {
    static __typeof__(pthread_create) *create;
    if (!create) create = dlsym(RTLD_NEXT, "pthread_create");
    struct work *stack = handles_segv ? new_signal_stack() : NULL;
    if (!stack) return create(thread, settings, function, argument);
    *stack = (struct work){function, argument};
    int failure = create(thread, settings, begin_thread, stack);
    if (failure) munmap(stack, SIGNAL_STACK_BYTES);
    return failure;
}

// ASan would refuse to start behind another library.
const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

const char *__ubsan_default_options(void) { return "print_stacktrace=1"; }

__attribute__((constructor)) static void set_up(void) {
    const char *wanted = getenv("REPROLAB_STACKS");
    if (!wanted || strlen(wanted) >= sizeof folder) return;
    strcpy(folder, wanted);
    // On a pipe, the last lines before a crash would stay in the buffer.
    setvbuf(stdout, NULL, _IOLBF, 0);

    // Go's runtime would pass a crash in C on to this handler, in place of logging its own trace.
    if (dlsym(RTLD_DEFAULT, "_cgo_topofstack")) return;

    const int fatal[] = {SIGABRT, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS};
    for (size_t index = 0; index < sizeof fatal / sizeof *fatal; index++)
        handle(fatal[index], on_crash, SA_ONSTACK | SA_NODEFER);
    handle(SIGURG, on_dump, SA_RESTART);
    if (handle(SIGSEGV, on_crash, SA_ONSTACK | SA_NODEFER)) {
        void *stack = new_signal_stack();
        if (stack) use_signal_stack(stack);
        handles_segv = pthread_key_create(&signal_stack, free_signal_stack) == 0;
    }
}
