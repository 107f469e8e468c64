// Decodes the same batch several times with libllama, for each batch size, and prints as JSON how
// far the last token's logits moved. Differences are data: the exit code is 0 if all decodes ran.

#include <llama.h>

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DECODES = 6, MAX_BATCH = 64, MROPE_SECTIONS = 4 };

enum batch_kind {
    TOKENS,        // token ids, N positions
    EMBEDDINGS,    // embeddings, N positions: what llama_batch_init allocates
    EMBEDDINGS_4N, // embeddings, the N positions repeated for each M-RoPE section
};

static const char *const KIND_NAMES[] = {"tokens", "embeddings", "embeddings-4n"};

// How far later decodes strayed from the first.
struct spread {
    bool bit_identical;
    double max_difference;
    double min_cosine;
    int argmax_changes;
};

static const struct spread NO_SPREAD = {.bit_identical = true, .min_cosine = 1};

static _Noreturn void fail(const char *what, const char *detail) {
    fprintf(stderr, "probe: %s%s\n", what, detail);
    exit(2);
}

static void *allocate(size_t count, size_t size) {
    void *block = calloc(count, size);
    if (!block) {
        fail("out of memory", "");
    }
    return block;
}

static void log_errors_only(enum ggml_log_level level, const char *text, void *unused) {
    (void)unused;
    if (level == GGML_LOG_LEVEL_ERROR) {
        fputs(text, stderr);
    }
}

static enum batch_kind parse_kind(const char *name) {
    for (enum batch_kind kind = TOKENS; kind <= EMBEDDINGS_4N; kind++) {
        if (strcmp(name, KIND_NAMES[kind]) == 0) {
            return kind;
        }
    }
    fail("the batch kind must be tokens, embeddings or embeddings-4n, not ", name);
}

static int parse_size(const char *text) {
    char *end;
    long size = strtol(text, &end, 10);
    if (*end != '\0' || size < 1 || size > MAX_BATCH) {
        fail("a batch size must be a number from 1 to 64, not ", text);
    }
    return (int)size;
}

static struct llama_batch make_batch(enum batch_kind kind, int size, int n_embd) {
    struct llama_batch batch = llama_batch_init(size, kind == TOKENS ? 0 : n_embd, 1);
    batch.n_tokens = size;
    for (int i = 0; i < size; i++) {
        batch.pos[i] = i;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = 0;
        batch.logits[i] = i == size - 1;
        if (kind == TOKENS) {
            batch.token[i] = i + 1;
        } else {
            for (int j = 0; j < n_embd; j++) {
                batch.embd[i * n_embd + j] = sinf((float)(i * n_embd + j) * 1.7f);
            }
        }
    }
    if (kind == EMBEDDINGS_4N) {
        free(batch.pos);
        batch.pos = allocate(MROPE_SECTIONS * size, sizeof *batch.pos);
        for (int i = 0; i < MROPE_SECTIONS * size; i++) {
            batch.pos[i] = i % size;
        }
    }
    return batch;
}

// Returns the last token's logits, which are valid until the next decode.
static const float *decode(struct llama_context *context, struct llama_batch batch, int n_vocab) {
    llama_memory_clear(llama_get_memory(context), true);
    if (llama_decode(context, batch) != 0) {
        fail("llama_decode failed", "");
    }
    const float *logits = llama_get_logits_ith(context, -1);
    if (!logits) {
        fail("the decode gave no logits", "");
    }
    // A NaN would slip through every comparison below.
    for (int i = 0; i < n_vocab; i++) {
        if (!isfinite(logits[i])) {
            fail("a logit is not finite", "");
        }
    }
    return logits;
}

static int argmax(const float *values, int count) {
    int best = 0;
    for (int i = 1; i < count; i++) {
        if (values[i] > values[best]) {
            best = i;
        }
    }
    return best;
}

static struct spread compare(const float *a, const float *b, int count) {
    double dot = 0, a_squared = 0, b_squared = 0, max_difference = 0;
    for (int i = 0; i < count; i++) {
        dot += (double)a[i] * b[i];
        a_squared += (double)a[i] * a[i];
        b_squared += (double)b[i] * b[i];
        max_difference = fmax(max_difference, fabs((double)a[i] - b[i]));
    }
    return (struct spread){
        .bit_identical = memcmp(a, b, count * sizeof *a) == 0,
        .max_difference = max_difference,
        .min_cosine = dot / sqrt(a_squared * b_squared),
        .argmax_changes = argmax(a, count) != argmax(b, count),
    };
}

static struct spread combine(struct spread a, struct spread b) {
    return (struct spread){
        .bit_identical = a.bit_identical && b.bit_identical,
        .max_difference = fmax(a.max_difference, b.max_difference),
        .min_cosine = fmin(a.min_cosine, b.min_cosine),
        .argmax_changes = a.argmax_changes + b.argmax_changes,
    };
}

// Decodes DECODES equal batches, and leaves the first one's logits in `first`.
static struct spread measure(struct llama_context *context, enum batch_kind kind, int size,
                             float *first, int n_vocab) {
    // All batches stay alive together. Freed one by one, they could land on the same address with
    // the same neighbours, and a read past the end would look stable by luck.
    struct llama_batch batches[DECODES];
    for (int i = 0; i < DECODES; i++) {
        batches[i] = make_batch(kind, size, llama_model_n_embd(llama_get_model(context)));
    }

    memcpy(first, decode(context, batches[0], n_vocab), n_vocab * sizeof *first);
    struct spread spread = NO_SPREAD;
    for (int i = 1; i < DECODES; i++) {
        spread = combine(spread, compare(first, decode(context, batches[i], n_vocab), n_vocab));
    }

    for (int i = 0; i < DECODES; i++) {
        llama_batch_free(batches[i]);
    }
    return spread;
}

static void print_spread(struct spread spread) {
    printf("\"bit_identical\": %s, \"max_difference\": %.6g, \"min_cosine\": %.6f, "
           "\"argmax_changes\": %d",
           spread.bit_identical ? "true" : "false", spread.max_difference, spread.min_cosine,
           spread.argmax_changes);
}

static struct llama_context *open_context(struct llama_model *model) {
    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = 256;
    params.n_batch = params.n_ubatch = MAX_BATCH;
    // One thread, so that the order of sums can't explain a difference.
    params.n_threads = params.n_threads_batch = 1;
    struct llama_context *context = llama_init_from_model(model, params);
    if (!context) {
        fail("cannot create a context", "");
    }
    return context;
}

int main(int argc, char **argv) {
    if (argc < 4) {
        fail("usage: probe MODEL tokens|embeddings|embeddings-4n SIZE...", "");
    }
    enum batch_kind kind = parse_kind(argv[2]);
    int n_sizes = argc - 3;
    int *sizes = allocate(n_sizes, sizeof *sizes);
    for (int i = 0; i < n_sizes; i++) {
        sizes[i] = parse_size(argv[3 + i]);
    }

    llama_log_set(log_errors_only, NULL);
    llama_backend_init();
    struct llama_model_params params = llama_model_default_params();
    params.n_gpu_layers = 0;
    struct llama_model *model = llama_model_load_from_file(argv[1], params);
    if (!model) {
        fail("cannot load ", argv[1]);
    }
    struct llama_context *context = open_context(model);
    int n_vocab = llama_vocab_n_tokens(llama_model_get_vocab(model));
    float *logits = allocate((size_t)n_sizes * n_vocab, sizeof *logits);

    printf("{\n  \"batch\": \"%s\",\n  \"sizes\": [\n", KIND_NAMES[kind]);
    struct spread overall = NO_SPREAD;
    for (int i = 0; i < n_sizes; i++) {
        struct spread spread = measure(context, kind, sizes[i], logits + i * n_vocab, n_vocab);
        overall = combine(overall, spread);
        printf("    {\"n\": %d, ", sizes[i]);
        print_spread(spread);
        printf("}%s\n", i + 1 < n_sizes ? "," : "");
    }
    printf("  ],\n  ");
    print_spread(overall);
    printf(",\n  \"logits\": [");
    for (int i = 0; i < n_sizes * n_vocab; i++) {
        printf("%s%.9g", i > 0 ? ", " : "", logits[i]);
    }
    printf("]\n}\n");

    free(logits);
    free(sizes);
    llama_free(context);
    llama_model_free(model);
    llama_backend_free();
    return 0;
}
