// `jit map|dump [--wait]` generates x86-64 code and runs it from main > run_generated: first the
// function `first`, in a thread of that name, and then `second`.
//
// With `map`, they have frame pointers and are listed in /tmp/perf-PID.map. With `dump`, the second
// replaces the first, and ./jit-PID.dump has their unwind tables and puts their loops on lines 11
// and 21 of script.js. With --wait it then prints `ready`, runs `second` again for each line of
// input, and prints `done`.
#include "workload.h"

#include <stdint.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>

enum { CODE_LOAD = 0, DEBUG_INFO = 2, UNWINDING_INFO = 4, LOOP_OFFSET = 4 };

// push %rbp; mov %rsp,%rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret
static const uint8_t framed[] = { 0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3 };
// sub $24,%rsp; 1: dec %rdi; jnz 1b; add $24,%rsp; ret
static const uint8_t frameless[] = { 0x48, 0x83, 0xec, 0x18, 0x48, 0xff, 0xcf,
				     0x75, 0xfb, 0x48, 0x83, 0xc4, 0x18, 0xc3 };
// The .eh_frame and .eh_frame_hdr of `frameless`, as if they lay 16 bytes after its start.
static const uint32_t unwind_table[] = {
	20, 0, 0x00527a01, 0x01107801, 0x08070c1b, 0x00000190,
	20, 28, -48, sizeof(frameless), 0x200e4400, 0x00080e49,
	0x3b031b01, -52, 1, -64, -24,
};

static FILE *file;

#define PUT(type, ...) fwrite((type[]){ __VA_ARGS__ }, sizeof((type[]){ __VA_ARGS__ }), 1, file)

static uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void begin_record(uint32_t kind, size_t size)
{
	PUT(uint32_t, kind, 16 + size);
	PUT(uint64_t, now());
}

static void dump_function(uintptr_t address, const char *name, uint32_t index)
{
	static const char source[] = "script.js";
	// perf inject gives the last line no length, so one follows the loop's.
	static const int offsets[] = { 0, LOOP_OFFSET, LOOP_OFFSET + 5 };

	begin_record(DEBUG_INFO, 16 + 3 * (16 + sizeof(source)));
	PUT(uint64_t, address, 3);
	for (uint32_t line = 0; line < 3; line++) {
		PUT(uint64_t, address + offsets[line]);
		PUT(uint32_t, 10 * index + line, 0);
		fwrite(source, sizeof(source), 1, file);
	}

	begin_record(UNWINDING_INFO, 24 + sizeof(unwind_table));
	PUT(uint64_t, sizeof(unwind_table), 20, sizeof(unwind_table));
	fwrite(unwind_table, sizeof(unwind_table), 1, file);

	begin_record(CODE_LOAD, 40 + strlen(name) + 1 + sizeof(frameless));
	PUT(uint32_t, getpid(), getpid());
	PUT(uint64_t, address, address, sizeof(frameless), index);
	fwrite(name, strlen(name) + 1, 1, file);
	fwrite(frameless, sizeof(frameless), 1, file);
}

static void open_description(int dumps)
{
	char path[64];

	snprintf(path, sizeof(path), dumps ? "jit-%d.dump" : "/tmp/perf-%d.map", getpid());
	file = fopen(path, "w+");
	if (!file)
		err(1, "%s", path);
	if (!dumps)
		return;
	PUT(uint32_t, 0x4a695444, 1, 40, 62, 0, getpid());
	PUT(uint64_t, now(), 0);
	// This mapping is how a recording learns of the file.
	if (mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(file), 0) == MAP_FAILED)
		err(1, "mmap");
}

// A fixed amount of work, since on a busy host a guest's clock runs on without its samples.
__attribute__((noinline)) void run_generated(void *code)
{
	((void (*)(long))code)(100000000);
}

int main(int argc, char **argv)
{
	static const char *const names[] = { "first", "second" };
	char line[16];

	if (argc < 2)
		errx(2, "usage: jit map|dump [--wait]");
	int dumps = !strcmp(argv[1], "dump");
	uint8_t *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (code == MAP_FAILED)
		err(1, "mmap");
	open_description(dumps);
	for (int i = 0; i < 2; i++) {
		if (dumps) {
			memcpy(code, frameless, sizeof(frameless));
			dump_function((uintptr_t)code, names[i], i + 1);
		} else {
			code = memcpy(code + 64, framed, sizeof(framed));
			fprintf(file, "%lx %zx %s\n", (uintptr_t)code, sizeof(framed), names[i]);
		}
		if (fflush(file))
			err(1, "fflush");
		prctl(PR_SET_NAME, names[i]);
		run_generated(code);
	}
	if (argc > 2) {
		say("ready");
		while (fgets(line, sizeof(line), stdin)) {
			run_generated(code);
			say("done");
		}
	}
	return 0;
}
