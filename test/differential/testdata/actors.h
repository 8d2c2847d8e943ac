/* Operations that start and end actors. */

static pthread_t threads[MOST_ACTORS];
static pid_t children[MOST_ACTORS];

static pthread_t start_thread(void *(*run)(void *), void *arg)
{
	pthread_t thread;
	pthread_attr_t attr;
	CHECK(!pthread_attr_init(&attr) && !pthread_attr_setstacksize(&attr, 128 << 10));
	CHECK(!pthread_create(&thread, &attr, run, arg));
	return thread;
}

static void become(const char *actor)
{
	execl(program, program, actor, NULL);
	CHECK(!"exec");
}

/* start ACTOR thread|fork|exec|vfork|spawn */
OPERATION(start)
{
	long id = NUMBER(0);
	pid_t child;
	if (IS(1, "thread")) {
		threads[id] = start_thread(act, (void *)id);
		return;
	}
	if (IS(1, "spawn")) {
		CHECK(!posix_spawn(&child, program, 0, 0, (char *[]){program, (char *)line->words[0], 0}, environ));
	} else if (IS(1, "fork")) {
		if (!(child = fork()))
			act((void *)id), _exit(0);
	} else if (!(child = IS(1, "vfork") ? vfork() : fork())) {
		become(line->words[0]);
	}
	CHECK(child > 0);
	children[id] = child;
}

/* become ACTOR: calls exec. */
OPERATION(become) { flush(), become(line->words[0]); }

/* join ACTOR */
OPERATION(join) { CHECK(!pthread_join(threads[NUMBER(0)], 0)); }

/* reap ACTOR [stopped|continued] */
OPERATION(reap)
{
	int status;
	pid_t child = children[NUMBER(0)];
	CHECK(RETRY(waitpid(child, &status, IS(1, "stopped") ? WUNTRACED : IS(1, "continued") ? WCONTINUED : 0)) == child);
	certain("status %#x", status);
}

/* kill ACTOR SIGNAL */
OPERATION(kill) { certain("%ld", RESULT(kill(children[NUMBER(0)], NUMBER(1)))); }

/* kill_unseen ACTOR: sends SIGKILL by a write. Unlike kill, that has no stop, so it can come while the recorder handles the victim. */
OPERATION(kill_unseen)
{
	int ends[2];
	CHECK(!pipe2(ends, O_CLOEXEC) && !fcntl(ends[0], F_SETOWN, children[NUMBER(0)]) && !fcntl(ends[0], F_SETSIG, SIGKILL));
	CHECK(!fcntl(ends[0], F_SETFL, O_ASYNC) && write(ends[1], "", 1) == 1 && !close(ends[0]) && !close(ends[1]));
}

OPERATION(mute) { me.muted = 1; }

/* again: goes back to the actor's first line. */
OPERATION(again) { me.at = -1; }

/* sleep MICROSECONDS */
OPERATION(sleep) { doze(NUMBER(0)); }

OPERATION(clock) { varies("%lld in %d", now(), gettid()); }
