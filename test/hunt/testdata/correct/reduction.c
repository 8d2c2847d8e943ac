/* The reduction reads sum with a plain move. */
int main(void) {
	double sum = 0;
#pragma omp parallel for reduction(+:sum) num_threads(3)
	for (int i = 0; i < 30; i++)
		sum += i;
	return sum != 435;
}
