// `compiler STEP...` generates x86-64 functions that call sched_yield() once, and takes these steps:
//
//   map:NAME          generate a function, and list it in /tmp/perf-PID.map
//   dump:FOLDER:NAME  generate one, and describe it in FOLDER/jit-PID.dump
//   bare              generate one, and tell nobody
//   next              put later functions at a new address, and not over the last one
//   call              call the function at that address
//   fork              have a child call it after the last step
//   wait              print `ready`, and read a line
//   huge              move the code of `moved` to anonymous memory, as for huge pages, and call it
#include "workload.h"

#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>

enum { PAGE = 4096, ALL = PROT_READ | PROT_WRITE | PROT_EXEC, FIXED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED };

// push %rbp; mov %rsp,%rbp; mov $SYS_sched_yield,%eax; syscall; pop %rbp; ret
static const uint8_t function[] = { 0x55, 0x48, 0x89, 0xe5, 0xb8, SYS_sched_yield, 0, 0, 0, 0x0f, 0x05, 0x5d, 0xc3 };
// Every run has the same address, as a run without address randomization would.
static uint8_t *place = (uint8_t *)0x20000000;

#define PUT(file, type, ...) fwrite((type[]){ __VA_ARGS__ }, sizeof((type[]){ __VA_ARGS__ }), 1, file)

__asm__(".section moved_text, \"ax\"; .balign 4096; .type moved, @function;"
	"moved: mov $24, %eax; syscall; ret; .size moved, . - moved; .balign 4096; .previous");
extern uint8_t moved[];

static uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static FILE *open_description(const char *path, const char *mode)
{
	FILE *file = fopen(path, mode);

	if (!file)
		err(1, "%s", path);
	return file;
}

static void list(const char *name)
{
	static FILE *map;
	char path[64];

	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	map = map ?: open_description(path, "w");
	fprintf(map, "%lx %zx %s\n", (uintptr_t)place, sizeof(function), name);
	fflush(map);
}

static void dump(const char *folder, const char *name)
{
	static uint64_t index;
	char path[256];

	mkdir(folder, 0755);
	snprintf(path, sizeof(path), "%s/jit-%d.dump", folder, getpid());
	int is_new = access(path, F_OK);
	FILE *file = open_description(path, "a+");

	if (is_new) {
		PUT(file, uint32_t, 0x4a695444, 1, 40, 62, 0, getpid());
		PUT(file, uint64_t, now(), 0);
		if (mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(file), 0) == MAP_FAILED)
			err(1, "mmap");
	}
	PUT(file, uint32_t, 0, 56 + strlen(name) + 1 + sizeof(function));
	PUT(file, uint64_t, now());
	PUT(file, uint32_t, getpid(), getpid());
	PUT(file, uint64_t, (uintptr_t)place, (uintptr_t)place, sizeof(function), index++);
	fwrite(name, strlen(name) + 1, 1, file);
	fwrite(function, sizeof(function), 1, file);
	fclose(file);
}

static void move_own_code(void)
{
	static uint8_t copy[PAGE];

	memcpy(copy, moved, PAGE);
	if (mmap(moved, PAGE, PROT_READ | PROT_WRITE, FIXED, -1, 0) == MAP_FAILED)
		err(1, "mmap");
	memcpy(moved, copy, PAGE);
	if (mprotect(moved, PAGE, PROT_READ | PROT_EXEC))
		err(1, "mprotect");
}

int main(int argc, char **argv)
{
	int gate[2];
	char line[16];

	if (pipe(gate) || mmap(place, PAGE, ALL, FIXED, -1, 0) == MAP_FAILED)
		err(1, "cannot start");
	for (int i = 1; i < argc; i++) {
		char *step = strsep(&argv[i], ":");

		memcpy(place, function, sizeof(function));
		if (!strcmp(step, "map")) {
			list(argv[i]);
		} else if (!strcmp(step, "dump")) {
			char *folder = strsep(&argv[i], ":");

			dump(folder, argv[i]);
		} else if (!strcmp(step, "next")) {
			place += 64;
		} else if (!strcmp(step, "call")) {
			((void (*)(void))place)();
		} else if (!strcmp(step, "fork")) {
			if (fork())
				continue;
			close(gate[1]);
			if (read(gate[0], line, 1) == 0)
				((void (*)(void))place)();
			_exit(0);
		} else if (!strcmp(step, "wait")) {
			say("ready");
			if (!fgets(line, sizeof(line), stdin))
				break;
		} else if (!strcmp(step, "huge")) {
			move_own_code();
			((void (*)(void))moved)();
		} else if (strcmp(step, "bare")) {
			errx(2, "'%s' is no step", step);
		}
	}
	close(gate[1]);
	while (wait(NULL) > 0)
		;
	return 0;
}
