// What the workloads share. None calls write() except for the writes that it is asked to make.
#pragma once
#define _GNU_SOURCE

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static inline long parse_count(const char *text)
{
	char *end;

	errno = 0;
	long count = strtol(text, &end, 10);
	if (errno || end == text || *end || count < 0)
		errx(2, "'%s' is not a count", text);
	return count;
}

// Prints through writev(), which a probe on write() does not see.
static inline void say(const char *text)
{
	struct iovec line[] = { { (char *)text, strlen(text) }, { "\n", 1 } };

	if (writev(STDOUT_FILENO, line, 2) < 0)
		err(1, "writev");
}

// The writes are of 8,192 bytes, so large_writes.c keeps them all.
static inline void make_writes(long count)
{
	static char buffer[8192];
	int fd = open("/dev/null", O_WRONLY);

	if (fd < 0)
		err(1, "/dev/null");
	while (count--)
		if (write(fd, buffer, sizeof(buffer)) < 0)
			err(1, "write");
	close(fd);
}

static inline void *make_writes_in_thread(void *count)
{
	make_writes(*(long *)count);
	return NULL;
}

static inline pthread_t start_thread(void *(*body)(void *), void *argument)
{
	pthread_t thread;

	errno = pthread_create(&thread, NULL, body, argument);
	if (errno)
		err(1, "pthread_create");
	return thread;
}

// Forks once, and waits for the child to make its writes.
static inline void run_child(long writes)
{
	int status;
	pid_t child = fork();

	if (child < 0)
		err(1, "fork");
	if (child == 0) {
		make_writes(writes);
		_exit(0);
	}
	if (waitpid(child, &status, 0) < 0 || status != 0)
		errx(1, "the child failed");
}
