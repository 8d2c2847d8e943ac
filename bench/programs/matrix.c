/* Two threads multiply matrices, a block at a time, and each makes half of the rows. usage: matrix ROUNDS */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 1024, BLOCK = 64, THREADS = 2 };

static double a[N][N], b[N][N], c[N][N];
static int rounds;

static void multiply_block(int row, int middle, int column)
{
	for (int i = row; i < row + BLOCK; i++)
		for (int k = middle; k < middle + BLOCK; k++)
			for (int j = column; j < column + BLOCK; j++)
				c[i][j] += a[i][k] * b[k][j];
}

static void *multiply_part(void *part)
{
	long first = (long)part * N / THREADS;
	for (int round = 0; round < rounds; round++)
		for (int row = first; row < first + N / THREADS; row += BLOCK)
			for (int middle = 0; middle < N; middle += BLOCK)
				for (int column = 0; column < N; column += BLOCK)
					multiply_block(row, middle, column);
	return 0;
}

int main(int argc, char **argv)
{
	pthread_t other;
	double sum = 0;
	rounds = atoi(argv[1]);
	for (int i = 0; i < N * N; i++)
		a[i / N][i % N] = i % 7, b[i / N][i % N] = i % 11;
	pthread_create(&other, 0, multiply_part, (void *)1);
	multiply_part(0);
	pthread_join(other, 0);
	for (int i = 0; i < N; i++)
		sum += c[i][i];
	printf("%.0f\n", sum);
}
