// Keeps every hit. It stands behind a probe that is given as an event.

__attribute__((section("kprobe"), used))
int probe(void *ctx)
{
	return 1;
}

__attribute__((section("license"), used)) char _license[] = "Dual MIT/GPL";
