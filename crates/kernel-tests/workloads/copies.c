// `copies` calls weigh() twice, with 0 and with a number that the compiler keeps nowhere. Both calls
// are inlined.
static volatile long sink, source = 3;

static inline __attribute__((always_inline)) void weigh(long weight, long tag)
{
	(void)weight;
	sink = tag;
}

__attribute__((noipa)) static long produce(void)
{
	return source;
}

int main(void)
{
	weigh(0, 1);
	long dropped = produce();

	produce();
	weigh(dropped, 2);
	return 0;
}
