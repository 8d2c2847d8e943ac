package linux

import "golang.org/x/sys/unix"

// ipcCalls are System V IPC and POSIX message queues.
var ipcCalls = rows{
	unix.SYS_SHMGET: fast("shmget", "xux").mux(0, cases{unix.IPC_PRIVATE: tracedCase().role(RoleShmget).
		note("An X client gets ENOSYS for IPC_PRIVATE, and does without MIT-SHM.")}),
	unix.SYS_SHMAT:  traced("shmat", "dpx").role(RoleShmat),
	unix.SYS_SHMDT:  traced("shmdt", "p").role(RoleShmdt),
	unix.SYS_SHMCTL: traced("shmctl", "ddp").only(1, shmctlCases),

	unix.SYS_SEMGET:     fast("semget", "xdx"),
	unix.SYS_SEMOP:      traced("semop", "dpd").waits(),
	unix.SYS_SEMTIMEDOP: traced("semtimedop", "dpdp").waitsFor(3),
	unix.SYS_SEMCTL:     traced("semctl", "dddp").only(2, semctlCases),

	unix.SYS_MSGGET: fast("msgget", "xx"),
	unix.SYS_MSGSND: traced("msgsnd", "dpux").waits(),
	unix.SYS_MSGRCV: traced("msgrcv", "dpulx", resultBytes(1, 2).after(sizeLong)).waits(),
	unix.SYS_MSGCTL: traced("msgctl", "ddp").only(1, msgctlCases),

	unix.SYS_MQ_OPEN:         fast("mq_open", "sxop"),
	unix.SYS_MQ_UNLINK:       fast("mq_unlink", "s"),
	unix.SYS_MQ_TIMEDSEND:    traced("mq_timedsend", "fpudp").waits(),
	unix.SYS_MQ_TIMEDRECEIVE: traced("mq_timedreceive", "fpupp", resultBytes(1, 2), fixed(3, sizeInt)).waits(),
	unix.SYS_MQ_NOTIFY:       traced("mq_notify", "fp"),
	unix.SYS_MQ_GETSETATTR:   fast("mq_getsetattr", "fpp", fixed(2, sizeMqAttr)),
}

// From <linux/ipc.h>, <linux/shm.h>, <linux/sem.h> and <linux/msg.h>.
const (
	ipcInfo = 3

	shmLock    = 11
	shmUnlock  = 12
	shmStat    = 13
	shmInfo    = 14
	shmStatAny = 15

	semGetPid  = 11
	semGetVal  = 12
	semGetAll  = 13
	semGetNcnt = 14
	semGetZcnt = 15
	semSetVal  = 16
	semSetAll  = 17
	semStat    = 18
	semInfo    = 19
	semStatAny = 20

	msgStat    = 11
	msgInfo    = 12
	msgStatAny = 13
)

var shmctlCases = cases{
	unix.IPC_RMID: tracedCase(),
	unix.IPC_SET:  tracedCase(),
	unix.IPC_STAT: tracedCase(fixed(2, sizeShmid)),
	ipcInfo:       tracedCase(fixed(2, sizeShmLimits)),
	shmLock:       tracedCase(),
	shmUnlock:     tracedCase(),
	shmStat:       tracedCase(fixed(2, sizeShmid)),
	shmStatAny:    tracedCase(fixed(2, sizeShmid)),
	shmInfo:       tracedCase(fixed(2, sizeShmUsage)),
}

var semctlCases = cases{
	unix.IPC_RMID: tracedCase(),
	unix.IPC_SET:  tracedCase(),
	unix.IPC_STAT: tracedCase(fixed(3, sizeSemid)),
	ipcInfo:       tracedCase(fixed(3, sizeSeminfo)),
	semGetPid:     tracedCase(),
	semGetVal:     tracedCase(),
	semGetAll:     tracedCase().opaque("GETALL is recorded by looking for changed memory."),
	semGetNcnt:    tracedCase(),
	semGetZcnt:    tracedCase(),
	semSetVal:     tracedCase(),
	semSetAll:     tracedCase(),
	semStat:       tracedCase(fixed(3, sizeSemid)),
	semStatAny:    tracedCase(fixed(3, sizeSemid)),
	semInfo:       tracedCase(fixed(3, sizeSeminfo)),
}

var msgctlCases = cases{
	unix.IPC_RMID: tracedCase(),
	unix.IPC_SET:  tracedCase(),
	unix.IPC_STAT: tracedCase(fixed(2, sizeMsqid)),
	ipcInfo:       tracedCase(fixed(2, sizeMsginfo)),
	msgStat:       tracedCase(fixed(2, sizeMsqid)),
	msgStatAny:    tracedCase(fixed(2, sizeMsqid)),
	msgInfo:       tracedCase(fixed(2, sizeMsginfo)),
}
