# needs: strace
strace -f -o log sh -c 'date +%N | cat'
grep 'execve(.*/date' log
strace -f --seccomp-bpf -e trace=execve -o log sh -c 'date | cat'
grep 'execve(.*/cat' log
