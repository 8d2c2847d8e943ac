/* Two threads share a connection to SQLite that was opened without its mutex. A second argument corrects that. */
#include <pthread.h>
#include <stdlib.h>

/* From <sqlite3.h>, so that the library alone is enough. */
enum { READWRITE = 2, NOMUTEX = 0x8000, FULLMUTEX = 0x10000 };
int sqlite3_open_v2(const char *name, void **db, int flags, const char *vfs);
int sqlite3_exec(void *db, const char *sql, int (*row)(void *, int, char **, char **), void *arg, char **error);

static void *db;

static void *insert(void *arg)
{
	if (sqlite3_exec(db, "insert into t values (1)", 0, 0, 0))
		abort();
	return arg;
}

static int is_not_two(void *arg, int n, char **values, char **names) { return atoi(values[0]) != 2; }

int main(int argc, char **argv)
{
	pthread_t first, second;
	sqlite3_open_v2(":memory:", &db, READWRITE | (argc > 2 ? FULLMUTEX : NOMUTEX), 0);
	sqlite3_exec(db, "create table t (n)", 0, 0, 0);
	pthread_create(&first, 0, insert, 0);
	pthread_create(&second, 0, insert, 0);
	pthread_join(first, 0);
	pthread_join(second, 0);
	return sqlite3_exec(db, "select count(*) from t", is_not_two, 0, 0) != 0;
}
