# needs: bwrap
bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev --tmpfs /tmp sh -ec 'sleep 9 & kill $!; wait; echo $$; date +%N | cat'
