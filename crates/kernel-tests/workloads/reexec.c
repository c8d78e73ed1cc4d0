// `reexec PROGRAM [ARGUMENT]...`: prints "ready", reads a line, and calls exec in its second thread.
#include "workload.h"

static void *run(void *command)
{
	char **words = command;
	char byte = 0;

	say("ready");
	while (byte != '\n')
		if (read(STDIN_FILENO, &byte, 1) != 1)
			errx(1, "no input");
	execvp(words[0], words);
	err(1, "%s", words[0]);
}

int main(int argc, char **argv)
{
	if (argc < 2)
		errx(2, "usage: reexec PROGRAM [ARGUMENT]...");
	return pthread_join(start_thread(run, argv + 1), NULL);
}
