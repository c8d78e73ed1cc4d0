// Calls `parse` 12 times. Every third call throws, and it prints how many it has caught.
#include <cstdio>
#include <stdexcept>

extern "C" __attribute__((noipa)) int parse(int number)
{
	if (number % 3 == 0)
		throw std::invalid_argument("a multiple of three");
	return number;
}

// It ends in a jump to code that may throw.
extern "C" __attribute__((noipa)) int forward(int (*function)(int), int number)
{
	return function(number);
}

int main()
{
	int caught = 0;

	for (int number = 1; number <= 12; number++) {
		try {
			forward(parse, number);
		} catch (const std::invalid_argument &) {
			caught++;
		}
	}
	std::printf("caught %d\n", caught);
}
