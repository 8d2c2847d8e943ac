void visit(long i) {}

int main(void) {
	for (long i = 0; i < 300000000; i++)
		visit(i);
	return 0;
}
