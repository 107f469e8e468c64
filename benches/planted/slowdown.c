// A planted slowdown for a prebuilt llama.cpp, to be preloaded: each batch takes 15% longer.
// With -DSLEEP it waits for that time, and otherwise it works.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <time.h>

// A structure of this size is passed on the stack, whatever its fields are.
struct batch {
    void *fields[7];
};

static int64_t cpu_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

int32_t llama_decode(void *context, struct batch batch) {
    int32_t (*real)(void *, struct batch) = dlsym(RTLD_NEXT, "llama_decode");
    int64_t began = cpu_nanoseconds();
    int32_t result = real(context, batch);
    int64_t ended = cpu_nanoseconds(), more = (ended - began) * 15 / 100;
#ifdef SLEEP
    nanosleep(&(struct timespec){more / 1000000000, more % 1000000000}, NULL);
#else
    while (cpu_nanoseconds() < ended + more) {
    }
#endif
    return result;
}
