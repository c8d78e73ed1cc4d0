// Tells on whose behalf a CPU is running, so that a wake-up is not credited to a thread that was
// only interrupted. The programs here must see all tasks.
#pragma once

#include <probeline/syscalls.h>

enum woken_by { nothing, thread, timer, disk, network, device, interrupt, signalled };

struct irqaction {
	const char *name;
} RELOCATED;

// What a CPU is in the middle of.
struct interruption {
	enum woken_by hard, soft;
	// The thread that has raised the network's softirq, or OTHERS.
	__u32 raiser;
	struct irqaction *action;
};

#define OTHERS (~0U)

MAP(interruptions, PERCPU_ARRAY, __u32, struct interruption, 1);

static __always_inline struct interruption *interruption(void)
{
	return bpf_map_lookup_elem(&interruptions, &(__u32){ 0 });
}

static __always_inline int set_hard(enum woken_by source, __u64 action)
{
	struct interruption *now = interruption();

	if (now) {
		now->hard = source;
		now->action = (void *)action;
		// A network card's packets can join a softirq that is already running.
		if (source == device && now->soft == thread)
			now->soft = network;
	}
	return 0;
}

SEC("raw_tp/irq_handler_entry")
int note_irq(__u64 *ctx)
{
	return set_hard(device, ctx[1]);
}

SEC("raw_tp/irq_handler_exit")
int note_irq_end(void *ctx)
{
	return set_hard(nothing, 0);
}

SEC("raw_tp/hrtimer_expire_entry")
int note_timer(void *ctx)
{
	return set_hard(timer, 0);
}

SEC("raw_tp/hrtimer_expire_exit")
int note_timer_end(void *ctx)
{
	return set_hard(nothing, 0);
}

#ifndef __TARGET_ARCH_arm64
// An interrupt from user space stays on the task's stack here, so its address does not give it away.
SEC("raw_tp/irq_work_entry")
int note_work(void *ctx)
{
	return set_hard(interrupt, 0);
}

SEC("raw_tp/irq_work_exit")
int note_work_end(void *ctx)
{
	return set_hard(nothing, 0);
}
#endif

// A tracepoint's arguments lie on the stack that is in use, and interrupts have one of their own.
static __always_inline bool is_on_own_stack(void *ctx)
{
	struct task_struct *task = current_task();
	__u64 addresses[3];
	void *pointers[] = {
		FIELD((struct task_struct___stack *)task, stack), ctx, user_registers_of(task)
	};

	// The copy turns them into plain numbers.
	bpf_probe_read_kernel(addresses, sizeof(addresses), pointers);
	return addresses[0] <= addresses[1] && addresses[1] < addresses[2];
}

// `thread` if the running thread is doing its own work.
static __always_inline enum woken_by who_runs(void *ctx, const struct interruption *now)
{
	return now->hard ?: now->soft ?: is_on_own_stack(ctx) ? thread : interrupt;
}

enum { TIMER_SOFTIRQ = 1, NET_TX_SOFTIRQ, NET_RX_SOFTIRQ, BLOCK_SOFTIRQ, HRTIMER_SOFTIRQ = 8 };

SEC("raw_tp/softirq_raise")
int note_raise(__u64 *ctx)
{
	struct interruption *now = ctx[0] == NET_RX_SOFTIRQ ? interruption() : 0;
	__u32 tid = bpf_get_current_pid_tgid();

	if (!now)
		return 0;
	// Outside a system call, it is another CPU that has passed packets on.
	bool is_own = who_runs(ctx, now) == thread && number_in(user_registers_of(current_task())) != -1;
	now->raiser = is_own && (!now->raiser || now->raiser == tid) ? tid : OTHERS;
	return 0;
}

SEC("raw_tp/softirq_entry")
int note_softirq(__u64 *ctx)
{
	struct interruption *now = interruption();
	__u32 vector = ctx[0], tid = bpf_get_current_pid_tgid();

	if (!now)
		return 0;
	if (vector == NET_RX_SOFTIRQ) {
		now->soft = tid && now->raiser == tid ? thread : network;
		now->raiser = 0;
	} else if (vector == TIMER_SOFTIRQ || vector == HRTIMER_SOFTIRQ) {
		now->soft = timer;
	} else {
		now->soft = vector == BLOCK_SOFTIRQ ? disk : vector == NET_TX_SOFTIRQ ? network : interrupt;
	}
	return 0;
}

SEC("raw_tp/softirq_exit")
int note_softirq_end(void *ctx)
{
	struct interruption *now = interruption();

	if (now)
		now->soft = nothing;
	return 0;
}
