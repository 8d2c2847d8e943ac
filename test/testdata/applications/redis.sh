# needs: redis-server redis-benchmark
redis-server --bind 127.0.0.1 --save '' --logfile log &
until redis-cli ping >/dev/null 2>&1; do sleep 0.05; done
redis-benchmark -q -n 5000 -c 20 -r 1000 -t set,get,lpush
redis-cli bgsave
redis-cli shutdown save
wait $!
