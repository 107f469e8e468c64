// Preloaded into a program that links ggml dynamically. It describes each node that ggml's scheduler
// computes, as a line of JSON, and can save the node's values or compare them with saved ones.
//
// REPROLAB_TRACE         a folder with `control` and `nodes`; nothing is watched until `control` exists
// REPROLAB_TRACE_VALUES  the file of saved values
//
// It needs no header of the engine's, and no symbol that only a new C library has.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_INPUTS = 10, PARAMETERS = 16, KEY_BYTES = 160, MAX_KEYS = 1 << 17 };
enum { TYPE_F32 = 0, TYPE_I32 = 26, OP_NONE = 0, FLAG_COMPUTE = 16, USAGE_WEIGHTS = 1 };

// The layout of ggml_tensor, which has stood since early 2025.
struct tensor {
    int type;
    void *buffer;
    int64_t shape[4];
    size_t strides[4];
    int op;
    int32_t parameters[PARAMETERS];
    int32_t flags;
    struct tensor *inputs[MAX_INPUTS];
    struct tensor *viewed;
    size_t view_offset;
    void *data;
    char name[64];
};

// control.rs has the same numbers and fields.
enum { WATCH_OUTPUTS, WATCH_LAYERS, WATCH_HOST, WATCH_ALL };
enum { SAVE, COMPARE, FOLLOW };

// It is shared, so that the count goes on from one process to the next.
struct control {
    int64_t watch, action, max_graphs, max_nodes, max_bytes;
    int64_t graphs, nodes, bytes, is_full;
};

// Its values follow, padded to 8 bytes.
struct saved {
    char key[KEY_BYTES];
    uint64_t bytes;
};

typedef bool callback(struct tensor *, bool, void *);

static struct {
    const char *(*get_name)(const struct tensor *);
    const char *(*op_desc)(const struct tensor *);
    const char *(*type_name)(int);
    size_t (*nbytes)(const struct tensor *);
    bool (*is_contiguous)(const struct tensor *);
    int (*graph_n_nodes)(void *);
    struct tensor *(*graph_node)(void *, int);
    const char *(*backend_buffer_name)(void *);
    int (*backend_buffer_get_usage)(void *);
    void (*backend_tensor_get)(const struct tensor *, void *, size_t, size_t);
    void (*backend_tensor_set)(struct tensor *, const void *, size_t, size_t);
    void (*backend_sched_set_eval_callback)(void *, callback *, void *);
    int (*backend_sched_graph_compute_async)(void *, void *);
} ggml;

static const char *obstacle;
static struct control *control;
static FILE *out, *values;
static const char *reference;
static size_t reference_bytes, cursor;

// Of the graph that is being computed.
static bool marks_branches, has_told_tokens;
static const struct tensor *last_node;
static char key[KEY_BYTES];
static struct {
    uint64_t hash;
    int count;
} keys[MAX_KEYS];

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static uint64_t hash_on(uint64_t hash, const void *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) {
        hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001b3;
    }
    return hash;
}

static uint64_t hash_of(const void *data, size_t bytes) {
    return hash_on(0xcbf29ce484222325, data, bytes);
}

static void *buffer_of(const struct tensor *tensor) {
    return tensor->viewed ? tensor->viewed->buffer : tensor->buffer;
}

static void *fetch(const struct tensor *tensor) {
    void *data = calloc(ggml.nbytes(tensor) + 8, 1);
    if (data) {
        ggml.backend_tensor_get(tensor, data, 0, ggml.nbytes(tensor));
    }
    return data;
}

// Row by row, since a view has other values in its gaps.
static void print_hash_of_integers(const char *field, const struct tensor *tensor) {
    char *data = fetch(tensor);
    if (!data) {
        return;
    }
    const int64_t *shape = tensor->shape;
    uint64_t hash = hash_of("", 0);
    for (int64_t row = 0; row < shape[1] * shape[2] * shape[3]; row++) {
        size_t at = row % shape[1] * tensor->strides[1] + row / shape[1] % shape[2] * tensor->strides[2] +
                    row / shape[1] / shape[2] * tensor->strides[3];
        hash = hash_on(hash, data + at, shape[0] * 4);
    }
    fprintf(out, "\"%s\":%lu", field, hash >> 16);
    free(data);
}

// Some buffers hold weights repacked, and abort if they are read back.
static bool is_readable_integers(const struct tensor *tensor) {
    return tensor->type == TYPE_I32 && tensor->strides[0] == 4 && tensor->data && buffer_of(tensor) &&
           ggml.nbytes(tensor) && ggml.backend_buffer_get_usage(buffer_of(tensor)) != USAGE_WEIGHTS;
}

// A copy on another backend is called BACKEND#name#0, and a view "name (view)".
static const char *plain_name(const struct tensor *tensor, char name[64]) {
    const char *mark = strchr(tensor->name, '#');
    const char *start = mark ? mark + 1 : tensor->name;
    snprintf(name, 64, "%.*s", (int)strcspn(start, "# "), start);
    return name;
}

static void print_text(const char *field, const char *text) {
    fprintf(out, "\"%s\":\"", field);
    for (; *text; text++) {
        fputc(*text < ' ' || *text > '~' || *text == '"' || *text == '\\' ? '?' : *text, out);
    }
    fputs("\",", out);
}

// What is alike in two builds: a node's weight if it has one, or else its name. `node_57` is only a
// position, which any flag shifts, so such a node goes by its first named ancestor.
static void make_key(const struct tensor *node) {
    char name[64];
    const struct tensor *named = node;
    while (named->inputs[0] && (!*plain_name(named, name) || starts_with(name, "node_"))) {
        named = named->inputs[0];
    }
    for (int i = 0; i < 2; i++) {
        if (node->inputs[i] && node->inputs[i]->op == OP_NONE && strstr(node->inputs[i]->name, ".weight")) {
            named = node->inputs[i];
        }
    }
    int length = snprintf(key, KEY_BYTES, "%ld %.24s %s%s %ldx%ld", control->graphs, ggml.op_desc(node),
                          named == node ? "" : "<", plain_name(named, name), node->shape[0],
                          node->shape[1] * node->shape[2] * node->shape[3]);
    uint64_t hash = hash_of(key, length);
    size_t slot = hash % MAX_KEYS;
    for (int tries = 0; tries < MAX_KEYS && keys[slot].count && keys[slot].hash != hash; tries++) {
        slot = (slot + 1) % MAX_KEYS;
    }
    keys[slot].hash = hash;
    snprintf(key + length, KEY_BYTES - length, " %d", keys[slot].count++);
}

static size_t padded(size_t bytes) { return (bytes + 7) / 8 * 8; }

// Nodes come in much the same order, so the search starts after the last one that was found.
static const void *find_saved(size_t bytes) {
    for (size_t at = cursor, seen = 0; seen < reference_bytes;) {
        if (at + sizeof(struct saved) > reference_bytes) {
            seen += reference_bytes - at;
            at = 0;
            continue;
        }
        const struct saved *saved = (const void *)(reference + at);
        size_t whole = sizeof *saved + padded(saved->bytes);
        // A reference that crashed has left its last values unfinished.
        bool is_whole = whole <= reference_bytes - at;
        whole = is_whole ? whole : reference_bytes - at;
        at += whole;
        seen += whole;
        if (is_whole && saved->bytes == bytes && strcmp(saved->key, key) == 0) {
            cursor = at;
            return saved + 1;
        }
    }
    return NULL;
}

// The mean of each row's relative error, since the first token's row can dwarf all the others.
static double error_of_floats(const float *ours, const float *theirs, size_t count, size_t width) {
    const double NOT_FINITE = 1e9;
    double all = 0, sum = 0;
    for (size_t i = 0; i < count; i++) {
        all += __builtin_isfinite(theirs[i]) ? (double)theirs[i] * theirs[i] : 0;
    }
    // A row that is next to nothing has no relative error to speak of.
    double min_size = 1e-6 * all / (count / width) + 1e-30;
    for (size_t row = 0; row < count; row += width) {
        double error = 0, size = 0;
        for (size_t i = row; i < row + width; i++) {
            if (__builtin_isfinite(ours[i]) && __builtin_isfinite(theirs[i])) {
                error += ((double)ours[i] - theirs[i]) * ((double)ours[i] - theirs[i]);
                size += (double)theirs[i] * theirs[i];
            } else if (ours[i] != theirs[i] && !(__builtin_isnan(ours[i]) && __builtin_isnan(theirs[i]))) {
                return NOT_FINITE;
            }
        }
        sum += __builtin_sqrt(error / (size > min_size ? size : min_size));
    }
    sum /= count / width;
    return sum < NOT_FINITE ? sum : NOT_FINITE;
}

static double share_that_differs(const int32_t *ours, const int32_t *theirs, size_t count) {
    size_t differing = 0;
    for (size_t i = 0; i < count; i++) {
        differing += ours[i] != theirs[i];
    }
    return (double)differing / count;
}

static void print_inputs(const struct tensor *node) {
    fputs("\"inputs\":[", out);
    for (int i = 0, count = 0; i < MAX_INPUTS; i++) {
        const struct tensor *input = node->inputs[i];
        if (!input) {
            continue;
        }
        char name[64];
        fputs(count++ ? ",{" : "{", out);
        if (is_readable_integers(input)) {
            print_hash_of_integers("hash", input);
            fputc(',', out);
        }
        print_text("name", plain_name(input->viewed ? input->viewed : input, name));
        fprintf(out, "\"type\":\"%s\"}", ggml.type_name(input->type));
    }
    fputs("],", out);
}

static bool is_output(const struct tensor *node) {
    return node == last_node || strcmp(node->name, "result_output") == 0;
}

static void observe(struct tensor *node) {
    size_t bytes = ggml.nbytes(node);
    void *data = fetch(node);
    if (!data) {
        return;
    }
    char name[64];
    const int64_t *shape = node->shape;
    fputs("{\"node\":{", out);
    print_text("key", key);
    print_text("name", plain_name(node, name));
    print_text("op", ggml.op_desc(node));
    print_text("buffer", ggml.backend_buffer_name(buffer_of(node)));
    print_inputs(node);
    fprintf(out, "\"shape\":[%ld,%ld,%ld,%ld],\"parameters\":[", shape[0], shape[1], shape[2], shape[3]);
    int count = PARAMETERS;
    while (count > 0 && node->parameters[count - 1] == 0) {
        count--;
    }
    for (int i = 0; i < count; i++) {
        fprintf(out, i ? ",%d" : "%d", node->parameters[i]);
    }
    fprintf(out, "],\"is_output\":%s", is_output(node) ? "true" : "false");

    const void *saved = control->action == SAVE ? NULL : find_saved(bytes);
    if (saved) {
        fprintf(out, ",\"error\":%.3e",
                node->type == TYPE_F32 ? error_of_floats(data, saved, bytes / 4, shape[0])
                                       : share_that_differs(data, saved, bytes / 4));
    }
    if (saved && control->action == FOLLOW) {
        ggml.backend_tensor_set(node, saved, 0, bytes);
    }
    if (control->action == SAVE && control->bytes < control->max_bytes) {
        struct saved head = {.bytes = bytes};
        memcpy(head.key, key, KEY_BYTES);
        if (fwrite(&head, sizeof head, 1, values) != 1 || fwrite(data, padded(bytes), 1, values) != 1) {
            obstacle = "the values could not be saved; the disk may be full";
        }
        control->bytes += bytes;
    }
    // After a crash, the last line is the last node that finished.
    fputs("}}\n", out);
    fflush(out);
    free(data);
}

static bool computes_values(const struct tensor *node) {
    static const char *const MOVES[] = {"NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE", "CPY", "SET_ROWS"};
    for (size_t i = 0; i < sizeof MOVES / sizeof *MOVES; i++) {
        if (strcmp(ggml.op_desc(node), MOVES[i]) == 0) {
            return false;
        }
    }
    bool is_taken = !marks_branches || node->flags & FLAG_COMPUTE;
    bool is_readable = (node->type == TYPE_F32 || node->type == TYPE_I32) && ggml.is_contiguous(node);
    return is_taken && is_readable && node->data && buffer_of(node) && ggml.nbytes(node);
}

// The scheduler asks once about each node, in order, and ends a piece of work at each that is wanted.
static bool wants(const struct tensor *node) {
    if (!computes_values(node)) {
        return false;
    }
    control->nodes++;
    make_key(node);
    if (!has_told_tokens && strcmp(ggml.op_desc(node), "GET_ROWS") == 0 &&
        strstr(node->inputs[0]->name, "token_embd") && is_readable_integers(node->inputs[1])) {
        fputc('{', out);
        print_hash_of_integers("tokens", node->inputs[1]);
        fputs("}\n", out);
        has_told_tokens = true;
    }
    const char *buffer = ggml.backend_buffer_name(buffer_of(node));
    switch (control->watch) {
    case WATCH_OUTPUTS:
        return is_output(node);
    case WATCH_LAYERS:
        return is_output(node) || starts_with(node->name, "ffn_inp-") || starts_with(node->name, "l_out-");
    case WATCH_HOST:
        return is_output(node) || starts_with(buffer, "CPU") || strstr(buffer, "_Host") || strstr(buffer, "_HOST");
    default:
        return true;
    }
}

static bool on_node(struct tensor *node, bool is_question, void *unused) {
    (void)unused;
    if (is_question) {
        return wants(node);
    }
    observe(node);
    return true;
}

static void bind_ggml(void) {
    // By name first, since a program may have opened it with dlopen.
    static const char *const NAMES[] = {"libggml-base.so.0", "libggml-base.so.1", "libggml-base.so", "libggml.so"};
    void *library = NULL;
    for (size_t i = 0; !library && i < sizeof NAMES / sizeof *NAMES; i++) {
        library = dlopen(NAMES[i], RTLD_NOLOAD | RTLD_NOW);
    }
#define BIND(name)                                                                      \
    if (!(*(void **)&ggml.name = dlsym(library ? library : RTLD_NEXT, "ggml_" #name))) { \
        obstacle = "this ggml has no ggml_" #name;                                      \
    }
    BIND(get_name) BIND(op_desc) BIND(type_name) BIND(nbytes) BIND(is_contiguous) BIND(graph_n_nodes)
    BIND(graph_node) BIND(backend_buffer_name) BIND(backend_buffer_get_usage) BIND(backend_tensor_get)
    BIND(backend_tensor_set) BIND(backend_sched_set_eval_callback) BIND(backend_sched_graph_compute_async)
    // The name lies after every field that is read.
    static struct tensor probe;
    if (!obstacle && ggml.get_name(&probe) != probe.name) {
        obstacle = "this ggml's tensors have a layout that is not known";
    }
}

static void *map(const char *path, bool is_shared, size_t *bytes) {
    int file = open(path, (is_shared ? O_RDWR : O_RDONLY) | O_CLOEXEC);
    if (file < 0) {
        return NULL;
    }
    size_t length = lseek(file, 0, SEEK_END);
    void *data = mmap(NULL, length, PROT_READ | (is_shared ? PROT_WRITE : 0), MAP_SHARED, file, 0);
    close(file);
    *bytes = data == MAP_FAILED ? 0 : length;
    return *bytes ? data : NULL;
}

static bool is_armed(void) {
    const char *folder = getenv("REPROLAB_TRACE"), *saved = getenv("REPROLAB_TRACE_VALUES");
    if (!control && folder && saved) {
        char path[4096];
        size_t bytes;
        snprintf(path, sizeof path, "%s/control", folder);
        if (!(control = map(path, true, &bytes))) {
            return false;
        }
        snprintf(path, sizeof path, "%s/nodes", folder);
        out = fopen(path, "ae");
        if (control->action == SAVE ? !(values = fopen(saved, "ae")) : !(reference = map(saved, false, &reference_bytes))) {
            obstacle = "the reference's values can't be opened";
        }
    }
    if (!out) {
        return false;
    }
    if (obstacle && !control->is_full) {
        fprintf(out, "{\"obstacle\":\"%s\"}\n", obstacle);
        fflush(out);
    }
    control->is_full = obstacle || control->graphs >= control->max_graphs ||
                       control->nodes >= control->max_nodes || control->bytes >= control->max_bytes;
    return !control->is_full;
}

static int compute_watched(void *scheduler, void *graph) {
    memset(keys, 0, sizeof keys);
    marks_branches = has_told_tokens = false;
    for (int i = 0; i < ggml.graph_n_nodes(graph); i++) {
        last_node = ggml.graph_node(graph, i);
        marks_branches |= last_node->flags & FLAG_COMPUTE;
    }
    fputs("\"begin\"\n", out);
    fflush(out);
    ggml.backend_sched_set_eval_callback(scheduler, on_node, NULL);
    int status = ggml.backend_sched_graph_compute_async(scheduler, graph);
    ggml.backend_sched_set_eval_callback(scheduler, NULL, NULL);
    if (values && fflush(values) != 0) {
        obstacle = "the values could not be saved; the disk may be full";
    }
    if (status == 0 && !obstacle) {
        fputs("\"end\"\n", out);
    }
    fflush(out);
    control->graphs++;
    return status;
}

int ggml_backend_sched_graph_compute_async(void *scheduler, void *graph) {
    // The state above is for one graph, so those of other threads wait.
    static int is_busy;
    while (__atomic_exchange_n(&is_busy, 1, __ATOMIC_ACQUIRE)) {
        usleep(1000);
    }
    if (!ggml.backend_sched_graph_compute_async) {
        bind_ggml();
    }
    int status = is_armed() ? compute_watched(scheduler, graph)
                            : ggml.backend_sched_graph_compute_async(scheduler, graph);
    __atomic_store_n(&is_busy, 0, __ATOMIC_RELEASE);
    return status;
}
