# Usage: crash-redis.sh REPRISE CRASH-COMMAND [SERVER-ARGUMENT...]
reprise=$1 crash=$2
shift 2
ulimit -c 0
"$reprise" record redis-server "$@" &
recorder=$!
pause() { kill -0 "$recorder" && sleep 0.05 || exit 1; }
until redis-cli ping >/dev/null 2>&1; do pause; done
server=$(redis-cli info server | tr -d '\r' | sed -n 's/^process_id://p')
redis-benchmark -n 100000000 -c 20 -r 100000 -t set >/dev/null 2>&1 &
until [ "$(redis-cli dbsize)" -gt 2000 ]; do pause; done
eval "$crash" >/dev/null 2>&1
wait "$recorder" 2>/dev/null
