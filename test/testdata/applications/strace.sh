# needs: strace
strace -f -o log sh -c 'date +%N | cat'
grep 'execve(.*/date' log
