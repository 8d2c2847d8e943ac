# needs: sqlite3
sqlite3 db 'pragma journal_mode=wal; create table t(who, n)'
writer() {
	for _ in $(seq 300); do echo "insert into t values($1, random()); select count(*) from t;"; done |
		sqlite3 -bail -cmd '.timeout 60000' -cmd 'pragma synchronous=off' db | sha1sum
}
writer 1 &
writer 2
wait $!
test "$(sqlite3 db 'select count(*) from t')" = 600
