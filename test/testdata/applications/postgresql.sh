# needs: pg_ctlcluster
for bin in /usr/lib/postgresql/*/bin; do PATH=$bin:$PATH; done
export PGHOST=127.0.0.1 PGDATA=$PWD/data PGDATABASE=postgres
initdb --no-sync >/dev/null 2>&1
pg_ctl -s -w -l log -o '-h 127.0.0.1 -k "" -F' start
pgbench -i -q
pgbench -c 4 -j 2 -t 200
pg_ctl -s -w stop
