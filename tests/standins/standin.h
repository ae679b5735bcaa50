/* What every stand-in shares: its configuration, and its faults. Define CONFIGURATION as the variable's name first.

   The variable holds one record a line, the library's and then each device's, as key=value pairs between tabs. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LIBRARY = -1, MOST = 128 };
static char *records[MOST + 1];
static int devices;

static const char *text(int device, const char *key) {
    char pattern[64];
    if (device >= devices || !records[device + 1]) return NULL;
    int length = snprintf(pattern, sizeof pattern, "\t%s=", key);
    const char *found = strstr(records[device + 1], pattern);
    return found ? strndup(found + length, strcspn(found + length, "\t")) : NULL;
}

static const char *text_or(int device, const char *key, const char *otherwise) {
    return text(device, key) ? text(device, key) : otherwise;
}

static int is(int device, const char *key, const char *value) { return !strcmp(text_or(device, key, ""), value); }

static long long number(int device, const char *key, long long otherwise) {
    return text(device, key) ? strtoll(text(device, key), NULL, 10) : otherwise;
}

static void bytes(int device, const char *key, void *out) {
    const char *hex = text_or(device, key, "");
    for (unsigned char *byte = out; *hex; hex += 2) sscanf(hex, "%2hhx", byte++);
}

struct address { unsigned domain, bus, device, function; };

static struct address address(int device) {
    struct address at = {0};
    sscanf(text_or(device, "pci", ""), "%x:%x:%x.%x", &at.domain, &at.bus, &at.device, &at.function);
    return at;
}

/* Handles that are pointers hold a device's position. */
#define HANDLE(type, device) ((type)(uintptr_t)((device) + 1))
#define DEVICE(handle) ((int)(uintptr_t)(handle) - 1)

/* Keeps the devices that a mask names by index or by UUID, up to its first entry that names none. */
static int apply_mask(const char *variable, int *visible, int count) {
    int offered[MOST], kept = 0;
    if (!getenv(variable)) return count;
    memcpy(offered, visible, sizeof offered);
    for (char *rest = strdup(getenv(variable)), *entry; (entry = strsep(&rest, ",")) && kept < count;) {
        int found = *entry >= '0' && *entry <= '9' && atoi(entry) < count ? atoi(entry) : -1;
        if (!strncmp(entry, "GPU-", 4) || !strncmp(entry, "MIG-", 4)) {
            char digits[64] = "";
            for (int from = 4, to = 0; entry[from] && to < 63; from++)
                if (entry[from] != '-') digits[to++] = entry[from];
            for (int n = 0; n < count; n++)
                if (*digits && !strncmp(text_or(offered[n], "uuid", ""), digits, strlen(digits))) found = n;
        }
        if (found < 0) break;
        visible[kept++] = offered[found];
    }
    return kept;
}

static void record_call(const char *function) {
    FILE *log = getenv("STANDIN_LOG") ? fopen(getenv("STANDIN_LOG"), "a") : NULL;
    if (log) fprintf(log, "%d %s\n", getpid(), function), fclose(log);
}

static int strike(int record, const char *function) {
    static char block[1 << 16];
    if (!is(record, "at", function) || (text(record, "unless") && getenv(text(record, "unless")))) return 0;
    memset(block, '!', sizeof block);
    if (is(record, "fault", "error")) return number(record, "code", 1);
    if (is(record, "fault", "crash")) raise(SIGSEGV);
    if (is(record, "fault", "exit")) exit(0);
    if (is(record, "fault", "noise")) puts("noise on stdout"), fputs("noise on stderr\n", stderr);
    if (is(record, "fault", "twice")) fork(), record_call("fork");
    if (is(record, "fault", "close"))
        for (int descriptor = 4; descriptor < 256; descriptor++) close(descriptor);
    for (int n = 0; (is(record, "fault", "flood") && n < 128) || is(record, "fault", "babble"); n++)
        fwrite(block, sizeof block, 1, stdout), fwrite(block, sizeof block, 1, stderr);
    if (is(record, "fault", "fork")) {
        int forked[2];
        if (pipe(forked) || fork()) return read(forked[0], block, 1) < 0;
        record_call("fork");
        if (write(forked[1], "", 1)) sleep(600);
        _exit(0);
    }
    if (is(record, "fault", "hang")) sleep(600);
    return 0;
}

static int enter(const char *function, int device) {
    record_call(function);
    int code = strike(LIBRARY, function);
    return code || device < 0 ? code : strike(device, function);
}

/* The first statement of every function. */
#define ENTER(device) do { int code = enter(__func__, device); if (code) return code; } while (0)

/* For a function whose arguments do not matter. */
#define TRIVIAL(name, device) \
    int trivial_##name(void) __asm__(#name); \
    int trivial_##name(void) { return enter(#name, device); }

/* The proof's kernel, or with `squares` 0 a fill. */
static void compute(int device, uint32_t *words, size_t count, uint32_t seed, int squares) {
    for (size_t index = 0; index < count; index++) words[index] = seed + squares * index * index;
    if (is(LIBRARY, "fault", "wrong") || is(device, "fault", "wrong")) words[count - 1] ^= 1;
}

__attribute__((constructor)) static void configure(void) {
    char *rest = strdup(getenv(CONFIGURATION) ? getenv(CONFIGURATION) : "\n");
    for (devices = -1; *rest && devices < MOST; devices++) records[devices + 1] = strsep(&rest, "\n");
    enter("load", LIBRARY);
}
