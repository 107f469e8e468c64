// Fails in the way that its argument names, for the tests of stacks.
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int *nothing;
void (*no_function)(void);

void read_null(void) { printf("%d\n", *nothing); }
void write_null(void) { *nothing = 1; }
void call_null(void) { no_function(); }
void check_count(int count) { assert(count == 2); }
void read_past_end(void) { printf("%d\n", ((int *)calloc(1, sizeof(int)))[1]); }

void *recurse(void *depth) {
    volatile char frame[256] = {0};
    return (char *)recurse((char *)depth + 1) + frame[0];
}

void *wait_for_ever(void *unused) {
    for (;;) pause();
    return unused;
}

int main(int count, char **words) {
    const char *fault = words[count - 1];
    pthread_t thread;
    puts("last words");
    if (!strcmp(fault, "read")) read_null();
    if (!strcmp(fault, "write")) write_null();
    if (!strcmp(fault, "call")) call_null();
    if (!strcmp(fault, "assert")) check_count(1);
    if (!strcmp(fault, "overrun")) read_past_end();
    if (!strcmp(fault, "overflow") || !strcmp(fault, "hang")) {
        pthread_create(&thread, NULL, fault[0] == 'h' ? wait_for_ever : recurse, NULL);
        pthread_join(thread, NULL);
    }
}
