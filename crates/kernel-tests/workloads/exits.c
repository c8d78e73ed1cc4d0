// Functions that end in every way that C has. `exits NAME` runs the function of that name below.
#include "workload.h"

#include <sched.h>
#include <setjmp.h>

#define KEPT __attribute__((noipa))

static volatile int sink;
static int calls_made;

KEPT int inner_step(int number)
{
	calls_made++;
	return number + 1;
}

KEPT int outer_step(int number)
{
	return inner_step(number * 2);
}

KEPT int to_library(const char *text)
{
	return puts(text);
}

KEPT int by_pointer(int (*function)(int), int number)
{
	return function(number);
}

// Its loop starts at its first instruction.
KEPT void count_down(volatile int *number)
{
	while (--*number)
		;
}

KEPT void tail_calls(void)
{
	for (int i = 0; i < 50; i++)
		sink += outer_step(i);
	for (int i = 0; i < 30; i++)
		sink += inner_step(i);
	for (int i = 0; i < 7; i++)
		sink += to_library("") + by_pointer(abs, -i);
	for (int i = 0; i < 3; i++) {
		sink = 10;
		count_down(&sink);
	}
}

static jmp_buf escape;

KEPT int may_jump(int number)
{
	if (number % 3 == 0)
		longjmp(escape, 1);
	return number;
}

KEPT void long_jumps(void)
{
	for (volatile int i = 1; i <= 12; i++)
		if (!setjmp(escape))
			sink = may_jump(i);
	say("done");
}

// Returns after 60 ms, or else waits for a line and then gives up.
KEPT void may_time_out(int succeeds)
{
	if (!succeeds && getchar() == '\n')
		longjmp(escape, 1);
	usleep(60000);
	sink = 0;
}

KEPT void time_out(void)
{
	say("ready");
	getchar();
	if (!setjmp(escape))
		may_time_out(0);
	may_time_out(1);
	getchar();
	sink = 0;
}

KEPT int descend(int depth)
{
	if (depth)
		sink = descend(depth - 1);
	return depth;
}

// Each of the 201 nested calls of visit() ends by jumping through a pointer.
KEPT int visit(int (*function)(int), int depth)
{
	return function(depth);
}

KEPT int go_deeper(int depth)
{
	if (depth)
		sink = visit(go_deeper, depth - 1);
	return depth;
}

int is_odd(int number);

KEPT int is_even(int number)
{
	return number ? is_odd(number - 1) : 1;
}

KEPT int is_odd(int number)
{
	return number ? is_even(number - 1) : 0;
}

KEPT int gives_minus_one(void) { return -1; }
KEPT unsigned gives_largest(void) { return -1U; }
KEPT void *gives_pointer(void) { return (void *)0x1234; }
KEPT void gives_nothing(void) {}

KEPT void results(void)
{
	sink = gives_minus_one() + gives_largest() + !gives_pointer();
	gives_nothing();
	sink = close(-1);
}

// Two generations of short-lived children. inner_step is called 1 + 10 * (2 + 20 * 2) times.
KEPT void family(void)
{
	for (int child = 0; child < 10; child++) {
		if (fork() == 0) {
			inner_step(0);
			for (int grandchild = 0; grandchild < 20; grandchild++) {
				if (fork() == 0) {
					inner_step(0);
					for (int turn = 0; turn < grandchild % 3; turn++)
						sched_yield();
					_exit(0);
				}
				wait(NULL);
				inner_step(0);
			}
			_exit(inner_step(-1));
		}
		wait(NULL);
	}
	sink = inner_step(0);
}

// For each line of input, says whether there is a breakpoint in its code.
KEPT void watch_code(void)
{
	unsigned char clean[16], *code = (void *)inner_step;
	char line[8];

	memcpy(clean, code, sizeof(clean));
	say("ready");
	while (fgets(line, sizeof(line), stdin))
		say(inner_step(0) && memcmp(clean, code, sizeof(clean)) ? "code changed" : "code clean");
}

int main(int argc, char **argv)
{
	const char *name = argc == 2 ? argv[1] : "";

	if (!strcmp(name, "tail_calls"))
		tail_calls();
	else if (!strcmp(name, "long_jumps"))
		long_jumps();
	else if (!strcmp(name, "descend"))
		descend(200);
	else if (!strcmp(name, "visit"))
		visit(go_deeper, 200);
	else if (!strcmp(name, "time_out"))
		time_out();
	else if (!strcmp(name, "results"))
		results();
	else if (!strcmp(name, "family"))
		family();
	else if (!strcmp(name, "watch_code"))
		watch_code();
	else
		errx(2, "there is no such function");
	return 0;
}
