# needs: gcc valgrind
echo '#include <stdlib.h>
char seen;
int main(void) { seen = ((char *)malloc(1))[1]; }' >overrun.c
gcc -o overrun overrun.c
valgrind ./overrun 2>&1 | tee log
grep -q 'Invalid read of size 1' log
grep -q 'ERROR SUMMARY: 1 errors' log
