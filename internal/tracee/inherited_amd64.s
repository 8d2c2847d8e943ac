//go:build !cgo

#include "go_asm.h"
#include "textflag.h"

// Before any package is initialised, Go's runtime replaces ignored signals' actions, unblocks signals, and opens /dev/null in
// place of closed standard descriptors. But it maps memory first, through this hook, which otherwise only cgo sets.
DATA _cgo_mmap+0(SB)/8, $mmapHook<>(SB)
GLOBL _cgo_mmap(SB), NOPTR, $8

// mmapHook is mmap, with C's convention and a positive errno. The first call also fills in atStart.
TEXT mmapHook<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ CX, R10
	MOVL $9, AX // mmap
	SYSCALL
	MOVQ AX, R8
	CMPQ AX, $-4096
	JLS  mapped
	NEGQ R8

mapped:
	LEAQ ·atStart(SB), R9
	CMPB startState_known(R9), $0
	JNE  done
	MOVB $1, startState_known(R9)

	XORL DI, DI
	XORL SI, SI
	LEAQ startState_blocked(R9), DX
	MOVL $8, R10
	MOVL $14, AX // rt_sigprocmask
	SYSCALL

	LEAQ startState_actions(R9), DX

action:
	INCL DI
	MOVL $13, AX // rt_sigaction
	SYSCALL
	ADDQ $Sigaction__size, DX
	CMPL DI, $64
	JLT  action

	XORL DI, DI
	MOVL $1, SI // F_GETFD

descriptor:
	MOVL $72, AX // fcntl
	SYSCALL
	MOVQ AX, startState_flags(R9)(DI*8)
	INCL DI
	CMPL DI, $3
	JLT  descriptor

done:
	MOVQ R8, AX
	RET
