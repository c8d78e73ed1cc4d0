// Leaks a known number of bytes from each of several functions, and frees much more.
//
// With an argument, it first says "ready" and waits for a line. It then says "done" when it has
// leaked, and waits for the end of its input.
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <new>
#include <thread>
#include <unistd.h>

#define APART extern "C" __attribute__((noipa))

static void *volatile sink;
static volatile size_t too_much = size_t(1) << 62;

struct alignas(256) Aligned {
	char bytes[512];
};

APART void by_malloc() { sink = malloc(1000); }
APART void by_calloc() { sink = calloc(10, 30); }
APART void by_new() { sink = new char[70]; }
APART void by_aligned_new() { sink = new Aligned; }
APART void by_aligned_alloc() { sink = aligned_alloc(64, 128); }
APART void by_realloc() { sink = realloc(realloc(nullptr, 10), 5000); }

APART void by_posix_memalign()
{
	void *block;

	sink = posix_memalign(&block, 64, 900) ? nullptr : block;
}

// The block stays where it cannot grow.
APART void by_failed_realloc()
{
	sink = malloc(33);
	sink = realloc(sink, too_much);
}

APART void tidy()
{
	free(sink = malloc(65536));
	free(sink = realloc(calloc(1, 8), 4000));
	delete static_cast<long *>(sink = new long);
	delete[] static_cast<char *>(sink = new char[70]);
	delete static_cast<Aligned *>(sink = new Aligned);
	try {
		sink = new char[too_much];
	} catch (const std::bad_alloc &) {
	}
}

// Its two callers have frames of one size, so the depth of the stack does not tell them apart.
APART void wrapper(size_t size) { sink = malloc(size); }
APART void through_wrapper() { wrapper(11); }
APART void also_through_wrapper() { wrapper(13); }

static void leak(int rounds)
{
	while (rounds--)
		for (auto step : { by_malloc, by_calloc, by_new, by_aligned_new, by_aligned_alloc, by_realloc,
				   by_posix_memalign, by_failed_realloc, tidy, through_wrapper, also_through_wrapper })
			step();
}

int main(int count, char **)
{
	if (count > 1 && (puts("ready") < 0 || fflush(stdout) || getchar() == EOF))
		return 1;
	std::thread other(leak, 4);
	leak(6);
	other.join();
	if (count > 1 && puts("done") >= 0 && !fflush(stdout))
		while (getchar() != EOF)
			;
	return 0;
}
