// Makes system calls with strings and buffers of every awkward kind. None of them has an effect.
#include "workload.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>

enum { PAGE = 4096, SETXATTRAT = 463 };

// Two pages, each a mapping of its own so that each takes its own fault, with none after them.
static char *const start = (char *)0x10000000;
static char *const middle = start + PAGE, *const end = start + 2 * PAGE;

static char *place(char *at, const char *text)
{
	return strcpy(at, text);
}

static char *place_paged_out(char *at, const char *text)
{
	place(at, text);
	if (madvise(start, 2 * PAGE, MADV_DONTNEED))
		err(1, "madvise");
	return at;
}

static char *letters(int count)
{
	for (int i = 0; i < count; i++)
		start[i] = 'a' + i % 26;
	start[count] = 0;
	return start;
}

static void pass_strings(void)
{
	for (int count = 0; count < 200; count += count < 4 || (count > 60 && count < 66) ? 1 : 19)
		syscall(SYS_chdir, letters(count));
	for (int first = 1; first < 256; first += 51) {
		letters(51);
		for (int i = 0; i < 51; i++)
			start[i] = first + i;
		syscall(SYS_chdir, start);
	}
	syscall(SYS_chdir, NULL);
	syscall(SYS_chdir, place(end - 5, "last"));
	syscall(SYS_chdir, memcpy(end - 7, "unended", 7));
	syscall(SYS_chdir, place_paged_out(start, "paged out"));
	syscall(SYS_chdir, place_paged_out(middle - 3, "in two pages"));
	syscall(SYS_openat, AT_FDCWD, place(start, "/absent"), O_WRONLY | O_CREAT | O_DIRECTORY, 0640);
	syscall(SYS_mount, letters(100), end, place_paged_out(middle, "third"), 0, NULL);
	syscall(SETXATTRAT, -1L, place(start, "file"), 2L, place(middle, "user.name"), 4L, 5L);
}

static void pass_buffers(void)
{
	static const long counts[] = { 0, 1, 62, 63, 64, 2 * PAGE, -1 };

	for (size_t i = 0; i < sizeof(counts) / sizeof(*counts); i++)
		syscall(SYS_pwrite64, -1, letters(100), counts[i], 0);
	syscall(SYS_pwrite64, -1, end, 4, 0);
	syscall(SYS_pwrite64, -1, place_paged_out(middle - 1, "hi\n"), 4, 0);
	syscall(SYS_setdomainname, place(start, "counted"), 5L);
}

int main(void)
{
	for (char *page = start; page < end; page += PAGE)
		if (mmap(page, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != page)
			err(1, "mmap");
	if (unshare(CLONE_NEWUTS))
		err(1, "unshare");
	pass_strings();
	pass_buffers();
}
