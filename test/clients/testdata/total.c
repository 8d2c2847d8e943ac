// The tests name lines by number.
int total;

int main(void) {
	for (int i = 1; i <= 3; i++)
		total += i;
	return total;
}
